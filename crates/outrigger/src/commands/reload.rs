//! `outrigger reload`: makes the running follower reread its indexes file.

use outrigger_follower::ReloadResult;

use crate::control::Client;
use crate::data_dir::DataDir;
use crate::exit::ExitStatus;
use crate::screen::{self, wrap_with_label};
use crate::settings::Settings;

/// Have the running follower reread its indexes file
#[derive(clap::Args)]
#[command(after_help = "\
New and changed indexes build while the others keep answering. A file with a
mistake changes nothing. Settings are read only at the start.

Examples:
  outrigger reload && outrigger status --wait")]
pub struct Reload {}

impl Reload {
    pub async fn execute(self, settings: &Settings) -> anyhow::Result<ExitStatus> {
        let reload_result =
            Client::connect(&DataDir::new(settings), "reload")?.reload_indexes().await?;
        screen::print_line(wrap_with_label("Reloaded: ", &format_reload_summary(&reload_result)))?;
        Ok(ExitStatus::Success)
    }
}

pub fn format_reload_summary(ReloadResult { added, changed, dropped }: &ReloadResult) -> String {
    [("added", added), ("changed", changed), ("dropped", dropped)]
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(verb, names)| format!("{verb} {}", names.join(", ")))
        .reduce(|first, second| format!("{first}; {second}"))
        .unwrap_or_else(|| "nothing changed".to_owned())
}
