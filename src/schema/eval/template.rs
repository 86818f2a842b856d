//! Strings with `${...}` and `%{...}` in them.

use hcl::edit::template::{Directive, Element, Strip, Template};

use super::{Evaluator, Failure, Outcome};
use crate::schema::value::Value;

impl Evaluator<'_> {
    /// Parses and evaluates the inside of a string.
    pub(crate) fn template_source(&mut self, text: &str) -> Outcome {
        let Some(first) = text.find("${").into_iter().chain(text.find("%{")).min() else {
            return Ok(Value::String(text.to_owned()));
        };
        self.budget.spend_on_source(&text[first..])?;
        let template = hcl::edit::parser::parse_template(text).map_err(|error| {
            Failure::from(format!("invalid template: {}", error.message()))
                .with_help("write `$${` for a literal `${`, and `%%{` for `%{`")
        })?;
        self.template(&template)
    }

    /// A template that is one interpolation and nothing else keeps that value's type.
    pub(super) fn template(&mut self, template: &Template) -> Outcome {
        if let Some(Element::Interpolation(only)) = template.as_single_element() {
            return self.expression(&only.expr);
        }
        let mut text = String::new();
        self.render(template, Strip::None, Strip::None, &mut text)?;
        Ok(Value::String(text))
    }

    /// `before` and `after` are the `~` marks of the directives around `template`.
    fn render(
        &mut self,
        template: &Template,
        mut before: Strip,
        after: Strip,
        text: &mut String,
    ) -> Outcome<()> {
        let mut elements = template.iter().peekable();
        while let Some(element) = elements.next() {
            match element {
                Element::Literal(literal) => {
                    self.budget.spend(literal.len())?;
                    let next = elements.peek().map_or(after, |next| marks(next).0);
                    text.push_str(strip(literal, before.strip_end(), next.strip_start()));
                }
                Element::Interpolation(interpolation) => {
                    text.push_str(&self.expression(&interpolation.expr)?.to_text()?)
                }
                Element::Directive(directive) => self.directive(directive, text)?,
            }
            before = marks(element).1;
        }
        Ok(())
    }

    fn directive(&mut self, directive: &Directive, text: &mut String) -> Outcome<()> {
        match directive {
            Directive::If(choice) => {
                let (then, otherwise, end) =
                    (&choice.if_expr, &choice.else_expr, choice.endif_expr.strip);
                if self.condition(&then.cond_expr)? {
                    let after = otherwise.as_ref().map_or(end, |otherwise| otherwise.strip);
                    self.render(&then.template, then.strip, after, text)
                } else if let Some(otherwise) = otherwise {
                    self.render(&otherwise.template, otherwise.strip, end, text)
                } else {
                    Ok(())
                }
            }
            Directive::For(each) => {
                let (head, end) = (&each.for_expr, each.endfor_expr.strip);
                let names = (head.key_var.as_ref(), head.value_var.value());
                self.each(names, &head.collection_expr, |this| {
                    this.render(&head.template, head.strip, end, text)
                })
            }
        }
    }
}

/// The marks of an element's first and last pair of braces.
fn marks(element: &Element) -> (Strip, Strip) {
    match element {
        Element::Literal(_) => (Strip::None, Strip::None),
        Element::Interpolation(interpolation) => (interpolation.strip, interpolation.strip),
        Element::Directive(directive) => match &**directive {
            Directive::If(choice) => (choice.if_expr.strip, choice.endif_expr.strip),
            Directive::For(each) => (each.for_expr.strip, each.endfor_expr.strip),
        },
    }
}

/// A `~` takes the white space of the line beside it, that line's end included.
fn strip(mut literal: &str, start: bool, end: bool) -> &str {
    if start {
        let line = literal.split_inclusive('\n').next().unwrap_or_default();
        literal = &literal[line.len() - line.trim_start().len()..];
    }
    if end {
        let line = literal.split_inclusive('\n').next_back().unwrap_or_default();
        literal = &literal[..literal.len() - (line.len() - line.trim_end().len())];
    }
    literal
}
