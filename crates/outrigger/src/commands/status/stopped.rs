//! Builds the status of a stopped follower from its store and from its slot on the source.

use std::time::Duration;

use anyhow::Context;
use outrigger_apply::status::{IndexState, IndexStatus, State, Status};
use outrigger_index::schema::DeclaredIndex;
use outrigger_index::source_state::SourceState;
use outrigger_source::Slot;
use outrigger_store::StoreError;

use crate::data_dir::DataDir;
use crate::exit::format_error;
use crate::settings::Settings;

const SLOT_QUERY_TIMEOUT: Duration = Duration::from_secs(3);
const START_OR_REMOVE_REMEDY: &str =
    "start `outrigger run`, or remove the slot with `outrigger teardown`";

pub async fn read_stopped_status(
    directory: &DataDir,
    settings: &Settings,
) -> anyhow::Result<Status> {
    let mut status = Status { state: State::Stopped, ..Status::default() };
    status.source.slot = directory.resolve_follower_name(settings)?.get_slot_name();
    // Report the slot even if the store cannot be read.
    let stored_state = directory.inspect_store();
    if let Ok(Some(stored_state)) = &stored_state {
        let metadata = &stored_state.metadata;
        let declared_indexes = metadata.schema.declared_indexes.iter();
        status.indexes = declared_indexes
            .map(|index| build_index_status(index, &metadata.source_state))
            .collect();
        if let Some(checkpoint) = &stored_state.checkpoint {
            status.source.system_id = Some(checkpoint.source_id.system_id.0.to_string());
            status.source.timeline = Some(checkpoint.timeline.id);
            status.positions.applied = Some(checkpoint.lsn);
            status.positions.durable = Some(checkpoint.lsn);
        }
    }
    let slot = match directory.is_initialized() || settings.is_set("source") {
        true => fetch_slot(directory, settings, &status.source.slot).await,
        false => Ok(None),
    };
    if let Ok(Some(slot)) = &slot {
        status.source.retained_wal_bytes = slot.retained_bytes;
        status.source.wal_headroom_bytes = slot.headroom_bytes;
        status.positions.acknowledged = slot.confirmed_flush_lsn;
    }
    let (reason, remedy) = match stored_state {
        Ok(_) => describe_slot_state(directory, &status.source.slot, slot),
        Err(error) => (format_error(&error), choose_store_remedy(&error)),
    };
    Ok(Status { reason: Some(reason), remedy: Some(remedy.to_owned()), ..status })
}

/// Returns the remedy for an `error` from reading the store. Only a corrupt store is discarded.
fn choose_store_remedy(error: &anyhow::Error) -> &'static str {
    match error.downcast_ref() {
        Some(StoreError::NewerFormat { .. }) => {
            "use the release that wrote the store, or a later one"
        }
        Some(StoreError::Unreadable { .. }) => {
            "`outrigger run` discards the store and builds the indexes again"
        }
        _ => {
            "run this as the user that the follower runs as; if the store is damaged, `outrigger \
             run` builds it again"
        }
    }
}

async fn fetch_slot(
    directory: &DataDir,
    settings: &Settings,
    slot_name: &str,
) -> anyhow::Result<Option<Slot>> {
    let source = directory.resolve_source(settings)?;
    let slot = async { source.connect_to_primary().await?.1.read_slot(slot_name).await };
    Ok(tokio::time::timeout(SLOT_QUERY_TIMEOUT, slot)
        .await
        .ok()
        .context("it does not answer")??)
}

fn describe_slot_state(
    directory: &DataDir,
    slot_name: &str,
    slot: anyhow::Result<Option<Slot>>,
) -> (String, &'static str) {
    match slot {
        Ok(None) if !directory.is_initialized() => (
            format!("no follower has run in {}", directory.get_path().display()),
            "start one with `outrigger run`, or name its directory with --data-dir",
        ),
        Ok(None) => (
            format!("the source has no slot {slot_name}, so the next run builds the indexes anew"),
            "start `outrigger run`",
        ),
        Ok(Some(Slot { invalidation_reason: Some(cause), .. })) => (
            format!(
                "the slot {slot_name} is lost, so the next run builds the indexes anew: {cause}"
            ),
            START_OR_REMOVE_REMEDY,
        ),
        Ok(Some(Slot { holder: Some(holder), .. })) => (
            format!("the slot {slot_name} is in use by {}", holder.description),
            "if that follower is the one you mean, name its directory with --data-dir",
        ),
        Ok(Some(_)) => {
            (format!("the slot {slot_name} holds WAL until the next run"), START_OR_REMOVE_REMEDY)
        }
        Err(error) => (
            format!("the slot {slot_name} may hold WAL, and the source cannot be asked: {error}"),
            "pass a --source that works, with its password, to see how much",
        ),
    }
}

fn build_index_status(declared_index: &DeclaredIndex, source_state: &SourceState) -> IndexStatus {
    let history = source_state.get_build_history(&declared_index.definition.name);
    let diagnostic = declared_index.blocking_diagnostic.as_ref();
    IndexStatus {
        name: declared_index.definition.name.clone(),
        table: declared_index.definition.table.to_string(),
        state: match diagnostic {
            Some(_) => IndexState::Blocked,
            None if history.is_built => IndexState::Ready,
            None => IndexState::Building,
        },
        reason: diagnostic.map(|diagnostic| diagnostic.reason.clone()),
        remedy: diagnostic.map(|diagnostic| diagnostic.remedy.clone()),
        builds: history.build_count,
        progress: None,
        seconds_left: None,
        bytes: 0,
        delivery: None,
    }
}
