//! Columns with no borders, one line a row, so that `grep` and `awk` work on them.

use std::io::IsTerminal;

use clap::builder::styling::Style;
use comfy_table::{ContentArrangement, presets};
use hostler::model::printable;

/// A longer cell is cut, or it would widen every row. `--json` has the whole text.
const MAX_CELL: usize = 1000;

pub struct Table<const COLUMNS: usize>(comfy_table::Table);

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(header: [&str; COLUMNS]) -> Self {
        let mut table = Self::without_header();
        table.0.set_header(header);
        table
    }

    pub fn without_header() -> Self {
        let mut table = comfy_table::Table::new();
        table.load_style(presets::NOTHING);
        Self(table)
    }

    /// Adds a row, and escapes its text. An empty cell shows as `-`.
    pub fn row(&mut self, cells: [&str; COLUMNS]) {
        self.0.add_row(cells.map(|text| match text.len() {
            0 => "-".to_owned(),
            1..=MAX_CELL => printable(text).into_owned(),
            _ => format!("{}…", printable(&text[..text.floor_char_boundary(MAX_CELL)])),
        }));
    }

    /// Its lines, or nothing if it has no rows. On a terminal, cells wrap to fit.
    pub fn render(mut self) -> String {
        if self.0.is_empty() {
            return String::new();
        }
        if let Some(width) = terminal_width() {
            self.0.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
        }
        for (number, column) in self.0.column_iter_mut().enumerate() {
            column.set_padding((0, if number + 1 < COLUMNS { 2 } else { 0 }));
        }
        let lines = self.0.lines().enumerate().map(|(number, line)| {
            let is_header = number == 0 && self.0.header().is_some();
            let style = if is_header { Style::new().bold() } else { Style::new() };
            format!("{style}{}{style:#}\n", line.trim_end())
        });
        lines.collect()
    }
}

fn terminal_width() -> Option<u16> {
    let stdout = std::io::stdout();
    let size = stdout.is_terminal().then(|| rustix::termios::tcgetwinsize(&stdout).ok())??;
    Some(size.ws_col).filter(|&width| width >= 40)
}
