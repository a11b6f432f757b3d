//! The `outrigger` command: settings, wiring, and one module for each subcommand.

mod allocator;
mod cli;
mod commands;
mod control;
mod data_dir;
mod exit;
mod indexes_file;
mod logging;
mod options;
mod report;
mod screen;
mod settings;
mod store_recovery;

use std::process::ExitCode;

use nix::sys::stat::{Mode, umask};

fn main() -> ExitCode {
    // Files contain the source's rows, so only the owner may access them, even in an existing
    // directory with wider permissions.
    umask(Mode::S_IRWXG | Mode::S_IRWXO);
    let result = cli::parse_arguments().and_then(|(command, settings)| {
        logging::init_logging(settings.log_format, settings.log_level);
        for name in settings::list_unknown_variables(settings::SETTINGS) {
            tracing::warn!("the variable {name} is ignored: there is no such setting");
        }
        tokio::runtime::Runtime::new()?.block_on(async {
            // `outrigger run` installs its own signal handlers.
            if !matches!(command, cli::Command::Run(_)) {
                exit::handle_signals_as_init()?;
            }
            command.execute(&settings).await
        })
    });
    result.unwrap_or_else(|error| exit::report_error(&error)).into()
}
