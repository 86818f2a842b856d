//! Draws a config error under the line at fault.

use std::io::Write;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use hostler::config::ConfigError;
use hostler::model::printable;

pub fn config_error(error: &ConfigError) {
    let mut group = Group::with_title(Level::ERROR.primary_title(error.message()));
    if let (Some(file), Some(text), Some(span)) = (error.file(), error.source_text(), error.span())
    {
        let start = text.floor_char_boundary(span.start);
        // The first line of a block says enough.
        let line_end = text[start..].find('\n').map_or(text.len(), |length| start + length);
        let end = text.ceil_char_boundary(span.end).clamp(start, line_end);
        let line_start = text[..start].rfind('\n').map_or(0, |at| at + 1);
        let [before, fault, after] = [line_start..start, start..end, end..line_end]
            .map(|part| replace_control_characters(&text[part]));
        let marked = before.len()..before.len() + fault.len();
        let snippet = Snippet::source(format!("{before}{fault}{after}\n"))
            .line_start(error.line().unwrap_or(1))
            .path(printable(&file.display().to_string()).into_owned())
            .annotation(AnnotationKind::Primary.span(marked));
        group = group.element(snippet);
    }
    if let Some(help) = error.help() {
        group = group.element(Level::HELP.message(help));
    }
    let _ = writeln!(anstream::stderr(), "{}", Renderer::styled().render(&[group]));
}

/// One character for each, so that columns stay as they are.
fn replace_control_characters(text: &str) -> String {
    let acts =
        |c: char| c != '\t' && printable(c.encode_utf8(&mut [0; 4])).starts_with('\\') && c != '\\';
    text.replace(acts, "\u{fffd}")
}
