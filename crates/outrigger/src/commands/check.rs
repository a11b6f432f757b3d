//! `outrigger check`: the checks that `run` makes, and notes on failover and disk space.

use std::path::Path;

use console::style;
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};
use outrigger_apply::status::State;
use outrigger_follower::{LocalState, Options};
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_server::Server;
use outrigger_source::{SourceError, SqlConnection};
use serde::Serialize;

use crate::control::Client;
use crate::data_dir::DataDir;
use crate::exit::{ExitStatus, convert_delivery_error};
use crate::indexes_file::{self, describe_unused_tables, list_search_indexes};
use crate::screen::units::{format_bytes, format_plural};
use crate::screen::{self, wrap_with_label};
use crate::settings::{Password, Settings};

/// The free disk space below which even a small store cannot compact.
const MIN_FREE_BYTES: u64 = 128 << 20;

/// List what keeps `run` from working, with the fixes
#[derive(clap::Args)]
#[command(after_help = "\
It changes nothing, and exits with 1 if there are problems. Where the role may
not create the publication, the fix is the SQL for an administrator to run.

Examples:
  outrigger check --source postgres://app@db/shop --indexes indexes.sql")]
pub struct Check {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct CheckReport {
    ready: bool,
    /// Each problem prevents `run` from working.
    problems: Vec<Diagnostic>,
    notes: Vec<Note>,
}

#[derive(Serialize)]
struct Note {
    topic: &'static str,
    text: String,
}

impl Check {
    pub async fn execute(self, settings: &Settings) -> anyhow::Result<ExitStatus> {
        let directory = DataDir::new(settings);
        // An inaccessible data directory is reported below, with the other problems.
        let name = directory
            .is_initialized()
            .then(|| directory.resolve_follower_name(settings))
            .transpose()?;
        let name = name.as_ref().unwrap_or(&settings.name);
        let options = settings.build_follower_options(name)?;
        let delivery = settings.build_delivery_options(name, &options.source)?;
        let mut check_report = CheckReport::default();
        let table_bytes = match options.source.connect_to_primary().await {
            Ok((_, connection)) => {
                check_report.problems = outrigger_follower::check_source(
                    &options,
                    get_follower_state(&directory).await,
                )
                .await?;
                if let Some(delivery) = &delivery {
                    let indexes = list_search_indexes(&options.indexes);
                    let diagnostics =
                        outrigger_opensearch::check_delivery(delivery, &connection, &indexes).await;
                    check_report.problems.extend(diagnostics.map_err(convert_delivery_error)?);
                }
                check_report.add_note("failover", describe_failover(&connection, &options).await?);
                connection
                    .estimate_table_bytes(&indexes_file::list_tables(&options.indexes))
                    .await?
            }
            Err(error) => {
                check_report.problems.push(error.to_diagnostic());
                0
            }
        };
        // The password does not affect this check, and `check` must not generate one.
        check_report.problems.extend(Server::check_options(
            &settings.build_server_options(Password(String::new()))?,
        ));
        describe_unused_tables(&options)
            .into_iter()
            .for_each(|text| check_report.add_note("unused", text));
        match check_disk_space(&directory, table_bytes) {
            Ok(text) => check_report.add_note("disk", text),
            Err(diagnostic) => check_report.problems.push(diagnostic),
        }
        check_report.ready = check_report.problems.is_empty();

        if self.json {
            screen::print_json(&check_report)?;
        } else {
            screen::print_line(check_report.format_text(&options))?;
        }
        Ok(ExitStatus::from_success(check_report.ready))
    }
}

impl CheckReport {
    fn add_note(&mut self, topic: &'static str, text: String) {
        self.notes.push(Note { topic, text });
    }

    fn format_text(&self, options: &Options) -> String {
        let (status_label, summary) = match self.problems.len() {
            0 => {
                (style("Ready:").green(), format!("`outrigger run` can follow {}", options.source))
            }
            problem_count => {
                (style("Not ready:").red(), format_plural(problem_count, "problem", "problems"))
            }
        };
        let mut sections = vec![wrap_with_label(format!("{} ", status_label.bold()), &summary)];
        sections.extend((1..).zip(&self.problems).map(|(number, diagnostic)| {
            wrap_with_label(format!("{number:>2}. "), &diagnostic.reason)
                + &wrap_with_label("    fix: ", &diagnostic.remedy)
        }));
        let format_note =
            |note: &Note| wrap_with_label(format!("  {:<10}", note.topic), &note.text);
        sections.push(self.notes.iter().map(format_note).collect());
        sections.join("\n")
    }
}

/// Returns whether the follower has a checkpoint and holds its slot. An unreadable `directory` is
/// treated as empty.
async fn get_follower_state(directory: &DataDir) -> LocalState {
    let report = match Client::try_connect(directory) {
        Ok(Some(client)) => client.get_status().await.ok(),
        _ => None,
    };
    let holds_slot = report.is_some_and(|report| report.status.state != State::Reconnecting);
    let stored_state = directory.inspect_store().ok().flatten();
    LocalState {
        has_checkpoint: stored_state.is_some_and(|it| it.checkpoint.is_some()),
        holds_slot,
    }
}

async fn describe_failover(
    connection: &SqlConnection,
    options: &Options,
) -> Result<String, SourceError> {
    let failover_blocker = if !options.failover_slot {
        Some("failover_slot is off".to_owned())
    } else if !connection.supports_failover_slots()
        || connection.read_slot(&options.slot).await?.is_some()
    {
        connection.find_failover_blocker(&options.slot).await?
    } else if connection.has_synchronized_standbys().await? {
        return Ok(
            "the primary is set up for it; once `run` has made the slot, `outrigger status` \
                   says whether the standbys are"
                .to_owned(),
        );
    } else {
        Some("synchronized_standby_slots is empty".to_owned())
    };
    Ok(screen::status::format_failover(failover_blocker.as_deref()))
}

fn check_disk_space(directory: &DataDir, table_bytes: u64) -> Result<String, Diagnostic> {
    let path = directory.get_path();
    let create_diagnostic =
        |reason| Diagnostic::new(reason, "make room, or choose another --data-dir");
    let existing_ancestor = path.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    // Appending `.` makes `access` fail if `existing_ancestor` is not a directory.
    let filesystem_stats = access(&existing_ancestor.join("."), AccessFlags::W_OK)
        .and_then(|()| statvfs(existing_ancestor));
    let filesystem_stats = filesystem_stats.map_err(|error| {
        let reason = format!("cannot write to {}: {}", existing_ancestor.display(), error.desc());
        Diagnostic::new(reason, "give this user the directory, or choose another --data-dir")
    })?;
    let free_bytes =
        filesystem_stats.blocks_available().saturating_mul(filesystem_stats.fragment_size());
    let text = format!("{} free for {}", format_bytes(free_bytes), path.display());
    if free_bytes < MIN_FREE_BYTES {
        return Err(create_diagnostic(format!("only {text}")));
    }
    Ok(match free_bytes < table_bytes && !directory.is_initialized() {
        true => format!(
            "{text}, which may be too little: the tables hold {}",
            format_bytes(table_bytes)
        ),
        false => text,
    })
}
