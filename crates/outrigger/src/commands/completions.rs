//! `outrigger completions`: prints a shell completion script.

use clap_complete::Shell;

use crate::exit::ExitStatus;
use crate::screen;

/// Print the completion script of a shell
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  source <(outrigger completions bash)
  outrigger completions fish > ~/.config/fish/completions/outrigger.fish")]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn execute(self, mut command: clap::Command) -> anyhow::Result<ExitStatus> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "outrigger", &mut script);
        screen::print_line(String::from_utf8_lossy(&script))?;
        Ok(ExitStatus::Success)
    }
}
