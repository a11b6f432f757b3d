//! `outrigger teardown`: removes a follower's slot, publication, search indexes and data directory.
//!
//! The slot is dropped first, since it retains WAL on the source. The data directory is removed
//! last, since it identifies everything else. So the command can be repeated after a failure.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::bail;
use outrigger_opensearch::TeardownPlan;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::position::SourceId;
use outrigger_query::SearchOptions;
use outrigger_source::{Server, Slot, SqlConnection};

use crate::data_dir::DataDir;
use crate::exit::{ExitStatus, convert_delivery_error, convert_output_error, new_usage_error};
use crate::indexes_file;
use crate::screen::units::format_bytes;
use crate::screen::{self, wrap_with_label};
use crate::settings::{FollowerName, Settings};

/// How long to wait for the source to notice that a follower has disconnected from the slot.
const SLOT_RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// Remove our slot and publication from the source, and our data
#[derive(clap::Args)]
#[command(after_help = "\
Stop the follower first. The source and the name are taken from the data directory;
where that is gone, pass --source, and --name if it was not the default.

Examples:
  outrigger teardown
  outrigger teardown --source postgres://app@db/shop --name reports --yes")]
pub struct Teardown {
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Teardown {
    pub async fn execute(self, settings: &Settings) -> anyhow::Result<ExitStatus> {
        let directory = DataDir::new(settings);
        let lock = directory.is_initialized().then(|| directory.acquire_lock()).transpose()?;
        let follower_name = directory.resolve_follower_name(settings)?;
        let name = follower_name.get_slot_name();
        let source = directory.resolve_source(settings)?;
        let (server, connection) = source.connect_to_primary().await?;
        let slot = wait_for_inactive_slot(&connection, &name).await?;
        reject_source_mismatch(&directory, &server, &connection, &name, slot.as_ref()).await?;
        let has_publication = connection.has_publication(&name).await?;
        let search_index_names = list_search_indexes(&directory, settings);
        // An unreachable cluster must not prevent dropping the slot, so this error is returned
        // later.
        let teardown_plan = match settings.build_delivery_options(&follower_name, &source)? {
            Some(delivery) => {
                Some(TeardownPlan::find_resources(delivery, &connection, &search_index_names).await)
            }
            None => None,
        };

        let format_retained_wal = |slot: &Slot| format_bytes(slot.retained_bytes.unwrap_or(0));
        let items = [
            slot.as_ref().map(|slot| {
                format!("the slot {name}, which holds {} of WAL", format_retained_wal(slot))
            }),
            has_publication.then(|| format!("the publication {name}")),
            lock.as_ref().map(|_| format!("the indexes in {}", directory.get_path().display())),
        ];
        let delivery_items =
            teardown_plan.iter().flatten().flat_map(TeardownPlan::describe_resources);
        let items = items.into_iter().flatten().chain(delivery_items);
        let list: String = items.map(|item| wrap_with_label("  - ", &item)).collect();
        let other_followers_text = if slot.is_none() && !has_publication {
            describe_other_followers(&connection).await?
        } else {
            String::new()
        };
        if list.is_empty() {
            let summary = format!("Nothing of {name} is on {source}, or in the data directory.");
            screen::print_line(format!("{summary}\n{other_followers_text}"))?;
            return Ok(ExitStatus::Success);
        }
        screen::print_line(format!(
            "For the follower of {source}, this removes:\n{list}{other_followers_text}"
        ))?;
        if teardown_plan.is_none() && !search_index_names.is_empty() {
            screen::print_line(
                "Search indexes stay on their cluster, since `opensearch` is not set.",
            )?;
        }
        if !self.yes && !prompt_for_confirmation()? {
            screen::print_line("Nothing was removed.")?;
            return Ok(ExitStatus::Failure);
        }

        if slot.is_some() {
            connection.drop_slot(&name).await?;
        }
        if has_publication {
            connection.drop_publication(&name).await?;
        }
        if let Some(teardown_plan) = teardown_plan {
            teardown_plan
                .map_err(convert_delivery_error)?
                .remove_resources(&connection)
                .await
                .map_err(convert_delivery_error)?;
        }
        if let Some(lock) = lock {
            directory.remove_contents(lock)?;
        }
        screen::print_line(format!("Nothing of {name} is left."))?;
        Ok(ExitStatus::Success)
    }
}

/// Lists the slots and publications of other followers, in case the user passed the wrong `--name`.
async fn describe_other_followers(connection: &SqlConnection) -> anyhow::Result<String> {
    let source_objects = connection.list_slots_and_publications(FollowerName::PREFIX).await?;
    let format_item = |(kind, name): &(String, String)| {
        let follower_name = name.strip_prefix(FollowerName::PREFIX).unwrap_or(name);
        wrap_with_label("  - ", &format!("the {kind} {name} (--name {follower_name})"))
    };
    let list: String = source_objects.iter().map(format_item).collect();
    Ok(if list.is_empty() { list } else { format!("Under other names, the source has:\n{list}") })
}

/// Returns the names of the search indexes in the stored schema, or those in the indexes file if
/// the store is missing or unreadable.
fn list_search_indexes(directory: &DataDir, settings: &Settings) -> Vec<String> {
    let Some(stored_state) = directory.inspect_store().ok().flatten() else {
        return indexes_file::list_search_indexes(&settings.indexes);
    };
    let search_definitions = stored_state
        .metadata
        .schema
        .iter_definitions()
        .filter(|it| SearchOptions::from_definition(it).is_some());
    search_definitions.map(|definition| definition.name.clone()).collect()
}

async fn wait_for_inactive_slot(
    connection: &SqlConnection,
    name: &str,
) -> anyhow::Result<Option<Slot>> {
    let start_time = Instant::now();
    loop {
        match connection.read_slot(name).await? {
            Some(Slot { holder: Some(holder), .. })
                if start_time.elapsed() > SLOT_RELEASE_TIMEOUT =>
            {
                bail!(Diagnostic::new(
                    format!("the slot {name} is in use by {}", holder.description),
                    "stop that follower first",
                ))
            }
            Some(Slot { holder: Some(_), .. }) => {
                tokio::time::sleep(SLOT_RELEASE_TIMEOUT / 20).await
            }
            slot => return Ok(slot),
        }
    }
}

/// Fails if `connection` is to a different cluster or database than the checkpoint or `slot`
/// records. A slot of the same name there belongs to another follower.
async fn reject_source_mismatch(
    directory: &DataDir,
    server: &Server,
    connection: &SqlConnection,
    name: &str,
    slot: Option<&Slot>,
) -> anyhow::Result<()> {
    let current_source_id = connection.read_source_id().await?;
    let describe = |source_id: &SourceId| {
        format!("the database {} of the cluster {}", source_id.database, source_id.system_id.0)
    };
    // A corrupt store must not prevent dropping the slot.
    let checkpoint =
        directory.inspect_store().ok().flatten().and_then(|stored_state| stored_state.checkpoint);
    if let Some(stored_source_id) = checkpoint
        .map(|it| it.source_id)
        .filter(|stored_source_id| *stored_source_id != current_source_id)
    {
        let path = directory.get_path().display();
        bail!(Diagnostic::new(
            format!(
                "{path} followed {}, and {server} has {}",
                describe(&stored_source_id),
                describe(&current_source_id)
            ),
            format!("pass the --source that it followed; if that is gone for good, delete {path}"),
        ));
    }
    match slot.map(|slot| slot.database.as_ref()) {
        Some(Some(database)) if *database != current_source_id.database => bail!(Diagnostic::new(
            format!("the slot {name} belongs to the database {database}"),
            "name that database in --source, or another follower with --name",
        )),
        Some(None) => bail!("the slot {name} is a physical one, so it is not ours"),
        _ => Ok(()),
    }
}

fn prompt_for_confirmation() -> anyhow::Result<bool> {
    let mut stdout = io::stdout();
    write!(stdout, "Remove? [y/N] ").and_then(|()| stdout.flush()).map_err(convert_output_error)?;
    let mut response = String::new();
    if io::stdin().read_line(&mut response)? == 0 {
        screen::print_line("")?;
        return Err(new_usage_error(Diagnostic::new(
            "nobody answered, so nothing was removed",
            "pass --yes",
        )));
    }
    Ok(["y", "yes"].contains(&response.trim().to_lowercase().as_str()))
}
