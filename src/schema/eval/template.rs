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
        super::check_keys(text)?;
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
        let mut output = Output {
            text: String::new(),
            indent,
            unindent: !strips_a_margin(template, Strip::None),
        };
        self.render(template, Strip::None, None, &mut output)?;
        Ok(Value::String(output.text))
    }

    /// `before` and `after` are the `~` marks of the directives around `template`. No `after`
    /// means that the string ends with it.
    fn render(
        &mut self,
        template: &Template,
        mut before: Strip,
        after: Option<Strip>,
        output: &mut Output,
    ) -> Outcome<()> {
        let mut elements = template.iter().peekable();
        let mut first = true;
        while let Some(element) = elements.next() {
            match element {
                Element::Literal(literal) => {
                    let lines = literal.matches('\n').count() + 1;
                    self.budget.spend(literal.len() + lines.saturating_mul(output.indent))?;
                    let next = elements.peek().map(|next| marks(next).0).or(after);
                    let own = after.is_none();
                    output.push(literal, own, own && first, before, next);
                }
                Element::Interpolation(interpolation) => {
                    output.text.push_str(&self.expression(&interpolation.expr)?.to_text()?)
                }
                Element::Directive(directive) => self.directive(directive, output)?,
            }
            (before, first) = (marks(element).1, false);
        }
        Ok(())
    }

    fn directive(&mut self, directive: &Directive, output: &mut Output) -> Outcome<()> {
        match directive {
            Directive::If(choice) => {
                let (then, otherwise, end) =
                    (&choice.if_expr, &choice.else_expr, choice.endif_expr.strip);
                if self.condition(&then.cond_expr)? {
                    let after = otherwise.as_ref().map_or(end, |otherwise| otherwise.strip);
                    self.render(&then.template, then.strip, Some(after), output)
                } else if let Some(otherwise) = otherwise {
                    self.render(&otherwise.template, otherwise.strip, Some(end), output)
                } else {
                    Ok(())
                }
            }
            Directive::For(each) => {
                let (head, end) = (&each.for_expr, each.endfor_expr.strip);
                let names = (head.key_var.as_ref(), head.value_var.value());
                self.each(names, &head.collection_expr, |this| {
                    this.render(&head.template, head.strip, Some(end), output)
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

/// Whether a `~` takes the indentation of some line. Nomad then finds none common to all lines.
fn strips_a_margin(template: &Template, after: Strip) -> bool {
    let nexts = template.iter().skip(1).map(|next| marks(next).0).chain([after]);
    template.iter().zip(nexts).enumerate().any(|(index, (element, next))| match element {
        Element::Literal(literal) => {
            let margin = literal.trim_end_matches([' ', '\t']);
            next.strip_start() && (margin.ends_with('\n') || (index == 0 && margin.is_empty()))
        }
        Element::Interpolation(_) => false,
        Element::Directive(directive) => match &**directive {
            Directive::For(each) => {
                strips_a_margin(&each.for_expr.template, each.endfor_expr.strip)
            }
            Directive::If(choice) => {
                let (otherwise, end) = (choice.else_expr.as_ref(), choice.endif_expr.strip);
                strips_a_margin(
                    &choice.if_expr.template,
                    otherwise.map_or(end, |otherwise| otherwise.strip),
                ) || otherwise.is_some_and(|otherwise| strips_a_margin(&otherwise.template, end))
            }
        },
    })
}

/// A string being rendered.
///
/// Nomad applies `~` first and unindents a `<<-` heredoc afterwards. The parser has unindented the
/// heredoc's own text already, though not the text in its directives, so that is undone first.
struct Output {
    text: String,
    /// What the parser took off each line.
    indent: usize,
    unindent: bool,
}

impl Output {
    /// `own` text is outside any directive, and `first` text starts the string.
    fn push(&mut self, literal: &str, own: bool, first: bool, before: Strip, next: Option<Strip>) {
        let margin = " ".repeat(self.indent);
        let mut written = String::new();
        let mut lines = literal.split('\n').enumerate().peekable();
        while let Some((index, line)) = lines.next() {
            let last = lines.peek().is_none();
            if own && (index > 0 || first) && (!line.is_empty() || (last && next.is_some())) {
                written.push_str(&margin);
            }
            written.extend([line, if last { "" } else { "\n" }]);
        }

        // A `~` takes the white space of the line beside it, that line's end included.
        let mut kept = written.as_str();
        if before.strip_end() {
            let line = kept.split_inclusive('\n').next().unwrap_or_default();
            kept = &kept[line.len() - line.trim_start().len()..];
        }
        if next.is_some_and(|next| next.strip_start()) {
            let line = kept.split_inclusive('\n').next_back().unwrap_or_default();
            kept = &kept[..kept.len() - (line.len() - line.trim_end().len())];
        }

        for (index, line) in kept.split_inclusive('\n').enumerate() {
            let text = line.trim_start_matches([' ', '\t']);
            let cut = self.unindent && (index > 0 || first) && text != "\n";
            self.text
                .push_str(&line[if cut { self.indent.min(line.len() - text.len()) } else { 0 }..]);
        }
    }
}
