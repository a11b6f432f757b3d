//! Checks whether a follower may start on a source: the server's settings, the slot and the tables.

use outrigger_pg::diagnostic::Diagnostic;
use outrigger_source::{ServerRequirements, Slot, SqlConnection};

use crate::Options;
use crate::error::{FollowError, Result};
use crate::indexes_file::{list_table_names, parse_indexes_file};
use crate::ownership::check_ownership;
use crate::target_schema::IndexBindings;

/// The state of the data directory, as far as [`check_source`] depends on it.
#[derive(Clone, Copy)]
pub struct LocalState {
    pub has_checkpoint: bool,
    /// Whether the data directory's follower is running and connected.
    pub holds_slot: bool,
}

/// The checks that a follower makes before it publishes anything. Changes nothing.
pub async fn check_source(options: &Options, local_state: LocalState) -> Result<Vec<Diagnostic>> {
    let (server, sql) = options.source.connect_to_primary().await?;
    let mut diagnostics = check_server(options, &sql, options.allow_unbounded_wal).await?;
    if diagnostics.is_empty()
        && let Err(error) = server.connect_replication().await
    {
        diagnostics.push(error.to_diagnostic());
    }
    let (statements, file_diagnostics) =
        parse_indexes_file(options).unwrap_or_else(|error| (Vec::new(), error.into_diagnostics()));
    let mut may_use_slot = true;
    if let Some(slot) = sql.read_slot(&options.slot).await?.filter(|_| !local_state.holds_slot) {
        let mut slot_check =
            check_slot_is_free(&options.slot, &slot, &sql.read_source_id().await?.database);
        if slot_check.is_ok() && file_diagnostics.is_empty() {
            let tables = list_table_names(&statements);
            slot_check =
                check_ownership(options, &sql, &tables, true, local_state.has_checkpoint).await;
        }
        may_use_slot = slot_check.is_ok();
        diagnostics.extend(slot_check.err().into_iter().flat_map(FollowError::into_diagnostics));
    }
    let is_file_valid = file_diagnostics.is_empty();
    diagnostics.extend(file_diagnostics);
    let (catalog, _) = sql.read_catalog(&options.slot, &list_table_names(&statements)).await?;
    let bindings = IndexBindings::new(options, &statements, &catalog);
    diagnostics.extend(bindings.list_diagnostics());
    if may_use_slot {
        // Blocked tables too, so that an administrator is asked only once.
        let unpublished_tables = catalog.tables.iter().filter(|table| table.membership.is_none());
        let tables_to_add = Vec::from_iter(unpublished_tables.map(|table| table.name.clone()));
        let mut tables_to_keep = bindings.list_published_tables();
        if !is_file_valid {
            // A statement that cannot be parsed may name any published table.
            tables_to_keep.extend(sql.list_publication_tables(&options.slot).await?);
        }
        diagnostics.extend(
            sql.check_publish_privileges(&options.slot, &tables_to_add, &tables_to_keep).await?,
        );
    }
    Ok(diagnostics)
}

pub async fn check_server(
    options: &Options,
    sql: &SqlConnection,
    allow_unbounded_wal: bool,
) -> Result<Vec<Diagnostic>> {
    Ok(sql.check_server(&ServerRequirements { slot: &options.slot, allow_unbounded_wal }).await?)
}

pub fn check_slot_is_free(name: &str, slot: &Slot, database: &str) -> Result<()> {
    if let Some(holder) = &slot.holder {
        let (slot, holder) = (name.to_owned(), holder.description.clone());
        return Err(FollowError::SlotHeld { slot, holder });
    }
    if slot.database.as_deref() != Some(database) || slot.plugin.as_deref() != Some("pgoutput") {
        return Err(FollowError::UnsupportedSource(vec![Diagnostic::new(
            format!("the replication slot {name} belongs to another database or program"),
            "give this follower another `name`, and a new data directory if it has run before",
        )]));
    }
    Ok(())
}
