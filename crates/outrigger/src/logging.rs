//! Sets up logging to standard error, above any progress bars.

use std::io::{self, Write};
use std::sync::{LazyLock, OnceLock};

use indicatif::MultiProgress;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogFormat {
    Text,
    Json,
}

/// Draws nothing unless standard error is a terminal.
pub static PROGRESS_BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static LOG_FORMAT: OnceLock<LogFormat> = OnceLock::new();

pub fn init_logging(format: LogFormat, level: LevelFilter) {
    LOG_FORMAT.get_or_init(|| format);
    // Limit libraries to warnings: at lower levels they log statements and their parameters.
    let filter =
        Targets::new().with_default(level.min(LevelFilter::WARN)).with_target("outrigger", level);
    let log_layer = tracing_subscriber::fmt::layer()
        .with_writer(|| ProgressAwareWriter)
        .with_target(false)
        .log_internal_errors(false);
    let log_layer = match format {
        LogFormat::Text => log_layer.with_ansi(console::colors_enabled_stderr()).boxed(),
        LogFormat::Json => log_layer.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(log_layer).with(filter).init();
}

pub fn is_json() -> bool {
    LOG_FORMAT.get() == Some(&LogFormat::Json)
}

/// Aborts on a panic, because the other tasks would keep serving without the failed one. A panic in
/// a client's work is only logged: the server catches it and closes that connection.
pub fn abort_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = std::backtrace::Backtrace::capture();
        if outrigger_server::is_panic_isolated() {
            return tracing::error!(%backtrace, "internal error, closing a connection: {panic}");
        }
        tracing::error!(%backtrace, "internal error, stopping: {panic}");
        std::process::abort();
    }));
}

struct ProgressAwareWriter;

impl Write for ProgressAwareWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        PROGRESS_BARS.suspend(|| io::stderr().write_all(line))?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
