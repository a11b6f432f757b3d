//! Renders rows as a table with aligned columns.

use console::{Alignment, measure_text_width, pad_str, style};

pub struct Table {
    alignments: Vec<Alignment>,
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<'a>(columns: impl IntoIterator<Item = (&'a str, Alignment)>) -> Table {
        let format_heading = |(name, alignment)| (style(name).bold().to_string(), alignment);
        let (headings, alignments) = columns.into_iter().map(format_heading).unzip();
        Table { alignments, rows: vec![headings] }
    }

    pub fn push(&mut self, row: impl Into<Vec<String>>) {
        self.rows.push(row.into());
    }

    /// Removes the column at `column_index` if any row is wider than the terminal.
    pub fn remove_column_if_too_wide(&mut self, column_index: usize) {
        if self
            .render_lines()
            .any(|line| measure_text_width(line.trim_end()) > super::get_terminal_width())
        {
            self.alignments.remove(column_index);
            self.rows.iter_mut().for_each(|row| _ = row.remove(column_index));
        }
    }

    /// Renders the table, with each row followed by the corresponding item of `notes`.
    pub fn render_with_notes(&self, notes: impl Iterator<Item = String>) -> String {
        let notes = [String::new()].into_iter().chain(notes);
        self.render_lines().zip(notes).map(|(line, note)| line + &note).collect()
    }

    /// Renders the header line and then each row. Every line ends with a newline.
    pub fn render_lines(&self) -> impl Iterator<Item = String> {
        let mut widths = vec![0; self.alignments.len()];
        for row in &self.rows {
            for (width, cell) in widths.iter_mut().zip(row) {
                *width = measure_text_width(cell).max(*width);
            }
        }
        self.rows.iter().map(move |row| {
            let cells = (row.iter().zip(&widths).zip(&self.alignments))
                .map(|((cell, width), alignment)| pad_str(cell, *width, *alignment, None));
            format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
        })
    }
}
