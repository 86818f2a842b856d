//! Evaluates HCL 2 expressions and templates, at a bounded cost.
//!
//! The HCL crate parses them. Its own evaluator is not used: it panics on `1 % 0` and on overflow,
//! and nothing stops three nested `for`s, all of which a plugin's schema may hold.

mod keys;
mod operators;
mod scope;
mod template;

use std::collections::BTreeMap;

use hcl::edit::Span;
use hcl::edit::expr::{Expression, ForExpr, FuncCall, ObjectKey, Traversal, TraversalOperator};
use hcl::edit::{Decorated, Ident};

pub(crate) use self::scope::{Budget, Failure, Scope, Step};
use super::functions::{Function, MANY};
pub(crate) use keys::check_keys;

use super::value::{Number, Value};
use crate::model::Gather;

type Outcome<T = Value> = Result<T, Failure>;

/// The deepest value that an expression may give a name to.
const DEEPEST: usize = 64;

pub(super) fn parse_expression(source: &str) -> Outcome<Expression> {
    hcl::edit::parser::parse_expr(source.trim()).map_err(|error| error.message().into())
}

pub(crate) struct Evaluator<'a> {
    scope: &'a dyn Scope,
    budget: &'a Budget,
    /// The variables of the enclosing `for`s, innermost last.
    bound: Vec<(String, Value)>,
}

impl<'a> Evaluator<'a> {
    pub(crate) fn new(scope: &'a dyn Scope, budget: &'a Budget) -> Self {
        Self { scope, budget, bound: Vec::new() }
    }

    /// Parses and evaluates an expression.
    pub(crate) fn source(&mut self, source: &str) -> Outcome {
        self.budget.spend_on_expression(source)?;
        self.expression(&parse_expression(source)?)
    }

    pub(crate) fn expression(&mut self, expression: &Expression) -> Outcome {
        let outcome = self.budget.spend(Value::WEIGHT).and_then(|()| self.dispatch(expression));
        outcome.map_err(|mut failure| {
            failure.span = failure.span.or_else(|| expression.span());
            failure
        })
    }

    /// Gives `name` a value until [`Self::unbind`].
    pub(crate) fn bind(&mut self, name: &str, value: Value) -> Outcome<()> {
        self.bound.push((name.to_owned(), shallow(value)?));
        Ok(())
    }

    pub(crate) fn unbind(&mut self) {
        self.bound.pop();
    }

    fn dispatch(&mut self, expression: &Expression) -> Outcome {
        match expression {
            Expression::Null(_) => Ok(Value::Null),
            Expression::Bool(flag) => Ok(Value::Bool(*flag.value())),
            Expression::Number(number) => {
                let parsed = Number::parse(&number.value().to_string());
                parsed.map(Value::Number).ok_or_else(|| "the number is too large".into())
            }
            Expression::String(text) => {
                self.budget.spend(text.len()).map(|()| Value::String(text.value().clone()))
            }
            Expression::Array(items) => items
                .iter()
                .map(|item| self.expression(item))
                .collect::<Outcome<_>>()
                .map(Value::List),
            Expression::Object(object) => {
                let entry = |(key, value): (_, &hcl::edit::expr::ObjectValue)| {
                    Ok((self.key(key)?, self.expression(value.expr())?))
                };
                object.iter().map(entry).collect::<Outcome<_>>().map(Value::Map)
            }
            Expression::StringTemplate(template) => self.template(template, 0),
            Expression::HeredocTemplate(heredoc) => {
                self.template(&heredoc.template, heredoc.indent().unwrap_or(0))
            }
            Expression::Parenthesis(inner) => self.expression(inner.inner()),
            Expression::Variable(name) => self.variable(name, &[]),
            Expression::Conditional(choice) => {
                let condition = self.condition(&choice.cond_expr)?;
                self.expression(if condition { &choice.true_expr } else { &choice.false_expr })
            }
            Expression::FuncCall(call) => self.call(call),
            Expression::Traversal(traversal) => self.traversal(traversal),
            Expression::UnaryOp(op) => {
                Ok(operators::unary(*op.operator.value(), &self.expression(&op.expr)?)?)
            }
            Expression::BinaryOp(op) => {
                let left = self.expression(&op.lhs_expr)?;
                Ok(operators::binary(&left, *op.operator.value(), &self.expression(&op.rhs_expr)?)?)
            }
            Expression::ForExpr(each) => self.comprehension(each),
        }
    }

    fn key(&mut self, key: &ObjectKey) -> Outcome<String> {
        match key {
            ObjectKey::Ident(name) => {
                self.budget.spend(name.len() + 8 * Value::WEIGHT).map(|()| name.as_str().to_owned())
            }
            ObjectKey::Expression(expression) => Ok(self.expression(expression)?.to_text()?),
        }
    }

    fn condition(&mut self, expression: &Expression) -> Outcome<bool> {
        Ok(self.expression(expression)?.to_bool()?)
    }

    fn variable(&self, name: &str, steps: &[Step]) -> Outcome {
        if let Some((_, value)) = self.bound.iter().rfind(|(bound, _)| bound == name) {
            return self.budget.copy(Step::follow(value, steps)?);
        }
        let (value, used) = self.scope.variable(name, steps)?;
        self.budget.copy(Step::follow(&value, &steps[used..])?)
    }

    fn traversal(&mut self, traversal: &Traversal) -> Outcome {
        let (steps, rest) = self.steps(&traversal.operators)?;
        let value = match &traversal.expr {
            Expression::Variable(name) => self.variable(name, &steps)?,
            other => self.budget.copy(Step::follow(&self.expression(other)?, &steps)?)?,
        };
        self.traverse(value, rest, 0)
    }

    /// Evaluates the operators before the first splat, and returns the rest too.
    fn steps<'o>(
        &mut self,
        operators: &'o [Decorated<TraversalOperator>],
    ) -> Outcome<(Vec<Step>, &'o [Decorated<TraversalOperator>])> {
        let mut steps = Vec::new();
        for operator in operators {
            self.budget.spend(Value::WEIGHT)?;
            steps.push(match operator.value() {
                TraversalOperator::GetAttr(name) => Step::Attribute(name.as_str().to_owned()),
                TraversalOperator::Index(index) => Step::Index(self.expression(index)?),
                TraversalOperator::LegacyIndex(index) => Step::Attribute(index.value().to_string()),
                TraversalOperator::AttrSplat(_) | TraversalOperator::FullSplat(_) => break,
            });
        }
        let rest = &operators[steps.len()..];
        Ok((steps, rest))
    }

    fn traverse(
        &mut self,
        mut value: Value,
        operators: &[Decorated<TraversalOperator>],
        splats: usize,
    ) -> Outcome {
        if splats > 16 {
            return Err("too many splat operators in a row".into());
        }
        let (steps, rest) = self.steps(operators)?;
        if !steps.is_empty() {
            value = self.budget.copy(Step::follow(&value, &steps)?)?;
        }
        let Some((splat, rest)) = rest.split_first() else {
            return Ok(value);
        };
        // `.*` reaches over attributes only, and `[*]` over all that follows.
        let reach = match splat.value() {
            TraversalOperator::AttrSplat(_) => rest
                .iter()
                .take_while(|next| matches!(next.value(), TraversalOperator::GetAttr(_)))
                .count(),
            _ => rest.len(),
        };
        let items = match value {
            Value::Null => Vec::new(),
            Value::List(items) => items,
            single => vec![single],
        };
        let items = items
            .into_iter()
            .map(|item| self.traverse(item, &rest[..reach], splats + 1))
            .collect::<Outcome<_>>()?;
        self.traverse(Value::List(items), &rest[reach..], splats + 1)
    }

    fn call(&mut self, call: &FuncCall) -> Outcome {
        let name = call.name.name.as_str();
        let known = self.scope.functions().iter().copied().flatten();
        let Some(Function(_, fewest, most, body)) =
            known.clone().find(|function| function.0 == name && !call.name.is_namespaced())
        else {
            let failure = Failure::from(format!("unknown function {name:?}"));
            return Err(failure.with_suggestion(name, known.map(|function| function.0)));
        };
        let mut args = Vec::new();
        for arg in call.args.iter() {
            match self.expression(arg) {
                Ok(value) if name == "try" => return Ok(value),
                // These two see only the arguments that could be evaluated.
                Err(failure) if matches!(name, "try" | "can") => {
                    self.budget.spend(failure.weight())?
                }
                outcome => args.push(outcome?),
            }
        }
        if call.args.expand_final()
            && let Some(last) = args.pop()
        {
            args.extend_from_slice(last.as_list()?);
        }
        if !(*fewest..=*most).contains(&args.len()) {
            let wanted = match *most {
                MANY => format!("at least {fewest}"),
                most if most == *fewest => most.to_string(),
                most => format!("{fewest} to {most}"),
            };
            return Err(
                format!("{name}: expected {wanted} argument(s), found {}", args.len()).into()
            );
        }
        let value = self
            .scope
            .call(name, &args)
            .unwrap_or_else(|| body(&args))
            .map_err(|error| format!("{name}: {error}"))?;
        self.budget.spend(value.weight())?;
        Ok(value)
    }

    /// Runs `body` once for each member of `collection`, with the loop's variables bound.
    fn each(
        &mut self,
        (key_name, value_name): (Option<&Decorated<Ident>>, &Ident),
        collection: &Expression,
        mut body: impl FnMut(&mut Self) -> Outcome<()>,
    ) -> Outcome<()> {
        let outer = self.bound.len();
        for (key, value) in members(self.expression(collection)?)? {
            let key_name = key_name.map_or("", |name| name.as_str());
            self.budget.spend(Value::WEIGHT + key_name.len() + value_name.len())?;
            let outcome = self
                .bind(key_name, key)
                .and_then(|()| self.bind(value_name, value))
                .and_then(|()| body(self));
            self.bound.truncate(outer);
            outcome?;
        }
        Ok(())
    }

    fn comprehension(&mut self, each: &ForExpr) -> Outcome {
        let mut list = Vec::new();
        let mut groups = BTreeMap::<String, Vec<Value>>::new();
        let names = (each.intro.key_var.as_ref(), each.intro.value_var.value());
        self.each(names, &each.intro.collection_expr, |this| {
            if let Some(filter) = &each.cond
                && !this.condition(&filter.expr)?
            {
                return Ok(());
            }
            let value = this.expression(&each.value_expr)?;
            let Some(key) = &each.key_expr else {
                list.push(value);
                return Ok(());
            };
            let key = this.expression(key)?.to_text()?;
            if !each.grouping && groups.contains_key(&key) {
                let failure = Failure::from(format!("two items give the key {key:?}"));
                return Err(failure.with_help("put `...` after the value to group them"));
            }
            groups.entry(key).or_default().push(value);
            Ok(())
        })?;
        if each.key_expr.is_none() {
            return Ok(Value::List(list));
        }
        let ungroup = |mut group: Vec<Value>| {
            if each.grouping { Value::List(group) } else { group.remove(0) }
        };
        Ok(Value::Map(groups.into_iter().map(|(key, group)| (key, ungroup(group))).gather()))
    }
}

/// The keys and values that a loop over `collection` sees.
pub(crate) fn members(collection: Value) -> Outcome<Vec<(Value, Value)>> {
    match collection {
        Value::List(items) => Ok((0..).map(Value::count).zip(items).collect()),
        Value::Map(map) => {
            Ok(map.into_iter().map(|(key, value)| (Value::String(key), value)).collect())
        }
        other => Err(other.expected("a list or a map").into()),
    }
}

/// Refuses a value so deep that wrapping it again and again would overflow the stack.
pub(crate) fn shallow(value: Value) -> Outcome {
    if value.depth() > DEEPEST {
        return Err(format!("the value is nested deeper than the limit of {DEEPEST}").into());
    }
    Ok(value)
}
