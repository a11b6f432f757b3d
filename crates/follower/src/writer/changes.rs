//! Applies the pgoutput messages between a transaction's Begin and Commit messages.

use std::cell::OnceCell;
use std::sync::Arc;

use outrigger_apply::reconcile::apply_compatible_type_changes;
use outrigger_index::catalog::Column;
use outrigger_index::draft::TableDraft;
use outrigger_pg::Oid;
use outrigger_pg::position::Lsn;
use outrigger_source::pgoutput::{Message, Tuple};
use outrigger_value::Type;
use tracing::info;

use super::catalog_snapshots::{CatalogSnapshotQueue, read_catalog_after_open_transaction};
use super::committer::Committer;
use super::decode::{Decoder, SchemaMismatch};
use crate::channels::{CatalogRequest, SessionChannels};
use crate::error::{FollowError, Result};

#[derive(Clone, Copy)]
enum RowChange<'a> {
    Insert(Tuple<'a>),
    Update(Option<Tuple<'a>>, Tuple<'a>),
    Delete(Tuple<'a>),
}

pub fn apply_message(
    committer: &mut Committer,
    decoder: &mut Decoder,
    catalog_snapshots: &mut CatalogSnapshotQueue,
    message: Message<'_>,
    lsn: Lsn,
) -> Result<()> {
    let (relation, change) = match message {
        Message::Insert { relation, new } => (relation, RowChange::Insert(new)),
        Message::Update { relation, old, new } => (relation, RowChange::Update(old, new)),
        Message::Delete { relation, old } => (relation, RowChange::Delete(old)),
        Message::Truncate { relations } if committer.applier.admit_change(lsn)? => {
            committer.applier.apply_truncate(&relations);
            return Ok(());
        }
        Message::Relation(relation) => {
            mark_table_unvalidated(committer, relation.oid);
            decoder.register_relation(relation);
            return Ok(());
        }
        _ if message.is_resume_token(&committer.context.options.slot) => {
            committer.applier.admit_resume_token();
            return Ok(());
        }
        _ => return Ok(()),
    };
    if committer.applier.admit_change(lsn)? {
        committer.change_count += 1;
        apply_row(committer, decoder, catalog_snapshots, relation, change)?;
        // A transaction larger than a batch is written in several store commits. No read view is
        // published until its last one.
        if committer.applier.is_batch_over_limit() {
            committer.commit_batch()?;
        }
    }
    Ok(())
}

/// Holds the table that stores `relation` at its current read view until a probe has checked for
/// DDL. Called for each Relation message, since one precedes the first row change after DDL.
fn mark_table_unvalidated(committer: &mut Committer, relation: Oid) {
    let unvalidated_tables = &mut committer.view_changes.unvalidated_tables;
    for (table, state) in committer.applier.get_metadata().iter_tables() {
        let has_leaf = state.generations.iter().any(|generation| generation.leaf.oid == relation);
        if has_leaf && !unvalidated_tables.contains(&table.name) {
            unvalidated_tables.push(table.name.clone());
        }
    }
}

/// Decodes `change`, and adds it to the batch for each stored table that has `relation`. If the
/// tuple does not match the stored schema, updates the metadata and decodes it again.
fn apply_row(
    committer: &mut Committer,
    decoder: &mut Decoder,
    catalog_snapshots: &mut CatalogSnapshotQueue,
    relation: Oid,
    change: RowChange<'_>,
) -> Result<()> {
    let (old, new) = match change {
        RowChange::Insert(new) => (None, Some(new)),
        RowChange::Update(old, new) => (old, Some(new)),
        RowChange::Delete(old) => (Some(old), None),
    };
    let mut has_refreshed_types = false;
    let routes = loop {
        match decoder.decode_change(committer.applier.get_metadata(), relation, old, new) {
            Ok(routes) => break routes,
            Err(SchemaMismatch::NeedsTextFormat) => return Err(FollowError::NeedsTextFormat),
            Err(SchemaMismatch::DdlMarkers(generation)) => {
                committer.applier.update_generation(generation.id, |stored| *stored = *generation);
            }
            Err(SchemaMismatch::Column { .. }) if !has_refreshed_types => {
                refresh_column_types(committer, decoder, catalog_snapshots, relation)?;
                has_refreshed_types = true;
            }
            Err(SchemaMismatch::Column { table_index, column_index }) => {
                discard_column(committer, table_index, column_index)
            }
        }
    };
    let Committer { applier, view_changes, .. } = committer;
    for route in routes {
        view_changes.has_unsignaled_ddl_rows |= route.can_have_unsignaled_ddl;
        let (target, old_row) = (route.target, old.map(|_| &route.old_row[..]));
        match change {
            _ if route.has_discarded_value => {
                applier.apply_discarded_row(target, old_row, &route.new_row)?
            }
            RowChange::Insert(_) => applier.apply_insert(target, &route.new_row)?,
            RowChange::Delete(_) => applier.apply_delete(target, &route.old_row)?,
            RowChange::Update(..) => applier.apply_update(target, old_row, &route.new_row)?,
        }
        route.release_large_buffer();
    }
    Ok(())
}

/// Reads the catalog, and applies compatible type changes to the stored columns of `relation`.
///
/// A streamed row can have a new enum label or a wider type before a probe has detected that DDL.
/// Without this refresh, the column would be discarded and its indexes rebuilt.
fn refresh_column_types(
    committer: &mut Committer,
    decoder: &Decoder,
    catalog_snapshots: &mut CatalogSnapshotQueue,
    relation: Oid,
) -> Result<()> {
    let catalog_snapshot = read_catalog_after_open_transaction(committer)?;
    let channels = Arc::clone(&committer.channels);
    let streamed_columns = decoder.get_streamed_columns(relation);
    let session_error = OnceCell::new();
    let is_streamed = |stored_column: &Column, current_column: &Column| {
        streamed_columns.iter().any(|streamed_column| {
            streamed_column.name == current_column.name
                && streamed_column.type_oid == current_column.ty.get_declared_oid()
        }) && has_stable_label_names(&channels, &stored_column.ty, &current_column.ty)
            .map_err(|error| session_error.set(error))
            .unwrap_or(false)
    };
    committer.edit_schema(|draft| {
        for TableDraft { table, state } in draft.iter_tables_mut() {
            let mut target_tables = catalog_snapshot.target_schema.tables.iter();
            if state.generations.iter().any(|generation| generation.leaf.oid == relation)
                && let Some(target) = target_tables.find(|target| target.source.oid == state.oid)
            {
                apply_compatible_type_changes(table, target, is_streamed);
            }
        }
    });
    // Applying an earlier queued catalog snapshot would revert the column types.
    catalog_snapshots.skip_to_snapshot(&catalog_snapshot);
    session_error.into_inner().map_or(Ok(()), Err)
}

/// Whether rows that are still to be streamed can be read as `current_type`, not `stored_type`.
///
/// A streamed enum value is the name that its label had when the row was written. If a label of
/// `stored_type` was renamed, the column is discarded regardless of this result. So an unknown name
/// belongs to a new label, which is unambiguous if there is only one. Several new labels may have
/// swapped names since the row was written, so the catalog reader checks them for renames.
/// Comparing xids cannot exclude a swap, because xids are not in commit order.
fn has_stable_label_names(
    channels: &SessionChannels,
    stored_type: &Type,
    current_type: &Type,
) -> Result<bool> {
    let labels = current_type.list_labels_since(stored_type);
    Ok(labels.len() <= 1
        || !channels
            .request_from_catalog(|reply| CatalogRequest::CheckLabelRenames(labels, reply))?)
}

fn discard_column(committer: &mut Committer, table_index: usize, column_index: usize) {
    let table = &committer.applier.get_metadata().schema.tables[table_index];
    let (table_id, column_name) = (table.id, &table.columns[column_index].column.name);
    info!("column {column_name} of {} has changed on the source", table.name);
    committer.discard_from_schema(|draft| {
        _ = draft.get_table_mut(table_id).map(|copy| copy.table.drop_column(column_index))
    });
}
