//! The command line: the subcommands, with the settings added as flags.

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use outrigger_pg::diagnostic::Diagnostic;

use crate::commands::{
    advise, check, completions, quarantine, query, reload, run, status, teardown, verify,
};
use crate::exit::{ExitStatus, new_usage_error};
use crate::settings::{RawSettings, SETTINGS, Settings, build_config_arg};

const AFTER_HELP_TEXT: &str = "\
Examples:
  outrigger advise --source postgres://app@db/shop --sql > indexes.sql
  outrigger check --source postgres://app@db/shop
  outrigger run --source postgres://app@db/shop
  outrigger status --watch

Every setting is a flag (--data-dir), a variable (OUTRIGGER_DATA_DIR) and a key
of outrigger.toml (data_dir), in that order of precedence.

Exit codes: 0 fine; 1 failed, unhealthy or different; 2 bad usage or settings;
3 not running (status).";

/// Secondary indexes for Postgres that live outside Postgres
#[derive(Parser)]
#[command(name = "outrigger", version, after_help = AFTER_HELP_TEXT, max_term_width = 100)]
#[command(args_override_self = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    Advise(advise::Advise),
    Check(check::Check),
    Run(run::Run),
    Status(status::Status),
    Query(query::Query),
    Reload(reload::Reload),
    Verify(verify::Verify),
    Quarantine(quarantine::Quarantine),
    Teardown(teardown::Teardown),
    Completions(completions::Completions),
}

impl Command {
    pub async fn execute(self, settings: &Settings) -> anyhow::Result<ExitStatus> {
        match self {
            Command::Advise(advise) => advise.execute(settings).await,
            Command::Check(check) => check.execute(settings).await,
            Command::Run(run) => run.execute(settings).await,
            Command::Status(status) => status.execute(settings).await,
            Command::Query(query) => query.execute(settings).await,
            Command::Reload(reload) => reload.execute(settings).await,
            Command::Verify(verify) => verify.execute(settings).await,
            Command::Quarantine(quarantine) => quarantine.execute(settings).await,
            Command::Teardown(teardown) => teardown.execute(settings).await,
            Command::Completions(completions) => completions.execute(build_command()),
        }
    }
}

/// Returns whether the help of `subcommand` lists the setting `key`. Every subcommand accepts every
/// setting, listed or not.
fn is_shown_in_help(subcommand: &str, key: &str) -> bool {
    match subcommand {
        "run" => true,
        "check" => {
            let override_keys = ["allow_row_security", "allow_unbounded_wal"];
            is_shown_in_help("teardown", key)
                || override_keys.contains(&key)
                || ["indexes", "all_columns", "failover_slot"].contains(&key)
        }
        "teardown" => ["source", "name", "data_dir", "opensearch", "opensearch_ca", "lease_group"]
            .contains(&key),
        "status" => ["source", "data_dir"].contains(&key),
        "advise" => key == "source",
        "completions" => false,
        _ => key == "data_dir",
    }
}

pub fn build_command() -> clap::Command {
    let hidden_args = SETTINGS.iter().map(|setting| setting.build_arg(false));
    Cli::command().arg(build_config_arg()).args(hidden_args).mut_subcommands(|subcommand| {
        let visible_args =
            SETTINGS.iter().filter(|setting| is_shown_in_help(subcommand.get_name(), setting.key));
        let visible_args: Vec<_> = visible_args.map(|setting| setting.build_arg(true)).collect();
        subcommand.args(visible_args)
    })
}

pub fn parse_arguments() -> anyhow::Result<(Command, Settings)> {
    let matches = build_command().try_get_matches();
    // A parameter of `query` may be any text, including a URL.
    if !matches.as_ref().is_ok_and(|matches| matches.subcommand_name() == Some("query")) {
        reject_misplaced_url()?;
    }
    let matches = matches.unwrap_or_else(|error| error.exit());
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let raw_settings =
        RawSettings::from_sources(SETTINGS, &matches, |name| std::env::var(name).ok())?;
    Ok((cli.command, Settings::new(raw_settings)?))
}

/// Rejects a `postgres://` argument that does not follow `--source`. Any other error message would
/// print the argument, including its password.
fn reject_misplaced_url() -> anyhow::Result<()> {
    let arguments = Vec::from_iter(std::env::args_os().map(|it| it.to_string_lossy().into_owned()));
    let is_url = |argument: &str| {
        argument.starts_with("postgres://") || argument.starts_with("postgresql://")
    };
    match arguments.windows(2).any(|pair| is_url(&pair[1]) && pair[0] != "--source") {
        true => Err(new_usage_error(Diagnostic::new(
            "a postgres:// URL is not valid as this argument",
            "pass it with --source",
        ))),
        false => Ok(()),
    }
}
