//! Human-readable output. It fits 80 columns, and is coloured only on a terminal without
//! `NO_COLOR`.

mod delivery;
pub mod graph;
pub mod status;
pub mod table;
pub mod units;

use std::fmt::Display;
use std::io::Write;

use console::{Term, measure_text_width};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use textwrap::{Options, WordSeparator, WordSplitter};

use crate::exit::convert_output_error;
use crate::logging::PROGRESS_BARS;

/// Writes `text` to standard output, with exactly one trailing newline.
pub fn print_line(text: impl Display) -> anyhow::Result<()> {
    writeln!(std::io::stdout(), "{}", text.to_string().trim_end()).map_err(convert_output_error)
}

pub fn print_json(value: &impl Serialize) -> anyhow::Result<()> {
    print_line(serde_json::to_string_pretty(value)?)
}

fn get_terminal_width() -> usize {
    Term::stdout().size_checked().map_or(80, |(_, columns)| columns.into())
}

/// Wraps the first line of `text` after `label`, without splitting words, and appends a newline.
/// Later lines are indented but not wrapped, since they are statements for the user to copy.
pub fn wrap_with_label(label: impl Display, text: &str) -> String {
    let label = label.to_string();
    let indent = " ".repeat(measure_text_width(&label));
    let options = Options::new(get_terminal_width().clamp(40, 100))
        .initial_indent(&label)
        .subsequent_indent(&indent)
        .break_words(false)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation);
    let (first_line, statements) = text.split_once('\n').unwrap_or((text, ""));
    let statements = statements.lines().map(|line| format!("{indent}{line}\n"));
    textwrap::fill(first_line, options) + "\n" + &statements.collect::<String>()
}

/// A progress bar on standard error that is cleared on drop.
pub struct TransientProgressBar(ProgressBar);

impl TransientProgressBar {
    const STEP_COUNT: f64 = 1000.0;

    pub fn new(label: String) -> TransientProgressBar {
        let style =
            ProgressStyle::with_template("{prefix:36!} {wide_bar:.cyan} {percent:>3}% {msg:16}")
                .expect("the template is valid");
        TransientProgressBar(
            PROGRESS_BARS.add(
                ProgressBar::new(TransientProgressBar::STEP_COUNT as u64)
                    .with_style(style)
                    .with_prefix(label),
            ),
        )
    }

    pub fn set_progress(&self, fraction: f64, message: String) {
        self.0.set_position((fraction * TransientProgressBar::STEP_COUNT) as u64);
        self.0.set_message(message);
    }
}

impl Drop for TransientProgressBar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
        PROGRESS_BARS.remove(&self.0);
    }
}
