//! Strings with `${...}` and `%{...}` in them.

use std::borrow::Cow;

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
        self.template(&template, 0)
    }

    /// A template that is one interpolation and nothing else keeps that value's type.
    pub(super) fn template(&mut self, template: &Template, indent: usize) -> Outcome {
        if let Some(Element::Interpolation(only)) = template.as_single_element() {
            return self.expression(&only.expr);
        }
        let mut text = String::new();
        let outer = std::mem::replace(&mut self.indent, indent);
        let outcome = self.render(template, Strip::None, None, &mut text);
        self.indent = outer;
        outcome?;
        Ok(Value::String(text))
    }

    /// `before` and `after` are the `~` marks of the directives around `template`. No `after`
    /// means that the string ends with it.
    fn render(
        &mut self,
        template: &Template,
        mut before: Strip,
        after: Option<Strip>,
        text: &mut String,
    ) -> Outcome<()> {
        let mut elements = template.iter().peekable();
        while let Some(element) = elements.next() {
            match element {
                Element::Literal(literal) => {
                    self.budget.spend(literal.len() + self.indent)?;
                    let next = elements.peek().map(|next| marks(next).0).or(after);
                    // The parser unindents a heredoc's own text, but not the text in its directives.
                    let mut kept = match after {
                        Some(_) => unindent(literal, self.indent).into(),
                        None => Cow::from(literal.as_str()),
                    };
                    if before.strip_end() {
                        kept = strip_start(&kept, self.indent, next.is_some()).into();
                    }
                    text.push_str(if next.is_some_and(|next| next.strip_start()) {
                        strip_end(&kept)
                    } else {
                        &kept
                    });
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
                    self.render(&then.template, then.strip, Some(after), text)
                } else if let Some(otherwise) = otherwise {
                    self.render(&otherwise.template, otherwise.strip, Some(end), text)
                } else {
                    Ok(())
                }
            }
            Directive::For(each) => {
                let (head, end) = (&each.for_expr, each.endfor_expr.strip);
                let names = (head.key_var.as_ref(), head.value_var.value());
                self.each(names, &head.collection_expr, |this| {
                    this.render(&head.template, head.strip, Some(end), text)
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

/// A `~` takes the white space of the line beside it, that line's end included. In Nomad, the line
/// that is joined on in this way keeps a `<<-` heredoc's indentation.
fn strip_start(literal: &str, indent: usize, more_follows: bool) -> String {
    let line = literal.split_inclusive('\n').next().unwrap_or_default();
    let (taken, rest) = literal.split_at(line.len() - line.trim_start().len());
    let joined =
        taken.ends_with('\n') && !rest.starts_with('\n') && (more_follows || !rest.is_empty());
    if joined { " ".repeat(indent) + rest } else { rest.into() }
}

fn strip_end(literal: &str) -> &str {
    let line = literal.split_inclusive('\n').next_back().unwrap_or_default();
    &literal[..literal.len() - (line.len() - line.trim_end().len())]
}

/// Takes up to `indent` spaces or tabs off each line but the first and the blank ones.
fn unindent(literal: &str, indent: usize) -> String {
    let mut lines = literal.split_inclusive('\n');
    let first = lines.next();
    let rest = lines.map(|line| match line.trim_start_matches([' ', '\t']) {
        "\n" => line,
        text => &line[indent.min(line.len() - text.len())..],
    });
    first.into_iter().chain(rest).collect()
}
