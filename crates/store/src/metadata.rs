//! Reads the checkpoint and the metadata in any format, and encodes the records that a commit
//! changes.

use std::sync::Arc;

use outrigger_apply::checkpoint::Checkpoint;
use outrigger_index::draft::MetadataDraft;
use outrigger_index::ids::TableId;
use outrigger_index::metadata::Metadata;
use outrigger_index::schema::Schema;
use outrigger_index::source_state::TableState;
use outrigger_index::writes::Writes;
use rocksdb::{DB, Snapshot};

use crate::error::StoreError;
use crate::format::{FromLive, IntoLive, v1, v2};
use crate::record::{
    BUILD_HISTORY, CHECKPOINT, DEFAULTS, FORMAT_1_LAYOUT, GENERATION, SCHEMA, TABLE_STATE, VERSION,
};

const FORMAT_VERSION: u32 = 2;

type Result<T> = std::result::Result<T, StoreError>;

/// The checkpoint and the metadata of the store's last commit.
#[derive(Clone, Debug, Default)]
pub struct CommittedState {
    /// `None` in a store that has never committed.
    pub checkpoint: Option<Checkpoint>,
    pub metadata: Metadata,
}

pub fn read_committed_state(db: &DB) -> Result<CommittedState> {
    let db = &db.snapshot();
    let (checkpoint, metadata) = match read_version(db)? {
        None => return Ok(CommittedState::default()),
        Some(1) => (
            CHECKPOINT.read::<v1::CheckpointRecord>(db, &[])?.into_live(),
            FORMAT_1_LAYOUT.read::<v1::LayoutRecord>(db, &[])?.into_live(),
        ),
        Some(_) => (decode_checkpoint(&CHECKPOINT.read_bytes(db, &[])?)?, read_metadata(db)?),
    };
    Ok(CommittedState { checkpoint: Some(checkpoint), metadata })
}

pub fn decode_checkpoint(bytes: &[u8]) -> Result<Checkpoint> {
    Ok(CHECKPOINT.decode::<v2::CheckpointRecord>(bytes)?.into_live())
}

/// Reads the format version. `None` for an empty store.
fn read_version(db: &Snapshot<'_>) -> Result<Option<u32>> {
    let mut keys = db.raw_iterator();
    keys.seek_to_first();
    keys.status()?;
    if !keys.valid() {
        return Ok(None);
    }
    let bytes = VERSION.read_bytes(db, &[])?;
    match u32::from_be_bytes(bytes.try_into().map_err(|_| VERSION.create_error("wrong length"))?) {
        0 => Err(VERSION.create_error("it is 0")),
        version @ 1..=FORMAT_VERSION => Ok(Some(version)),
        actual => Err(StoreError::NewerFormat { actual, supported: FORMAT_VERSION }),
    }
}

fn read_metadata(db: &Snapshot<'_>) -> Result<Metadata> {
    let schema: Schema = SCHEMA.read::<v2::SchemaRecord>(db, &[])?.into_live();
    let mut draft = MetadataDraft {
        defaults: Arc::new(DEFAULTS.read::<v2::SessionDefaultsRecord>(db, &[])?.into_live()),
        ..MetadataDraft::default()
    };
    for name in schema.iter_definitions().map(|definition| definition.name.as_str()) {
        let record: v2::BuildHistoryRecord = BUILD_HISTORY.read(db, name.as_bytes())?;
        draft.build_histories.insert(name.into(), record.into_live());
    }
    (draft.id_allocator, draft.declared_indexes) = (schema.id_allocator, schema.declared_indexes);
    for table in schema.tables {
        let suffix = table.id.0.to_be_bytes();
        let state = TABLE_STATE.read::<v2::TableStateRecord>(db, &suffix)?.into_live();
        let generations = GENERATION.read_all::<v2::LeafGenerationRecord>(db, &suffix)?;
        let generations = generations.into_iter().map(|it| Arc::new(it.into_live())).collect();
        draft.add_table(table, TableState { generations, ..state });
    }
    Ok(draft.into())
}

/// Encodes the writes that migrate a store to the current format. `None` if it needs no migration.
/// They must be applied atomically, so that a crash leaves the store entirely in one format. Rows
/// and index entries do not change.
pub fn encode_migration(db: &DB, state: &CommittedState) -> Result<Option<Writes>> {
    let (Some(1), Some(checkpoint)) = (read_version(&db.snapshot())?, &state.checkpoint) else {
        return Ok(None);
    };
    let mut writes = encode_checkpoint(checkpoint)?;
    encode_metadata_changes(None, &state.metadata, &mut writes)?;
    writes.delete(&FORMAT_1_LAYOUT.build_key(&[]));
    Ok(Some(writes))
}

pub fn encode_checkpoint(checkpoint: &Checkpoint) -> Result<Writes> {
    let mut writes = Writes::default();
    CHECKPOINT.put(&[], &v2::CheckpointRecord::from_live(checkpoint), &mut writes)?;
    Ok(writes)
}

/// Writes the records in which `new` differs from `stored`, which is `None` if the store has none.
pub fn encode_metadata_changes(
    stored: Option<&Metadata>,
    new: &Metadata,
    out: &mut Writes,
) -> Result<()> {
    let empty_metadata = Metadata::default();
    let old = stored.unwrap_or(&empty_metadata);
    if stored.is_none() {
        out.put(&VERSION.build_key(&[]), &FORMAT_VERSION.to_be_bytes());
    }
    if stored.is_none() || old.schema.version != new.schema.version {
        SCHEMA.put(&[], &v2::SchemaRecord::from_live(&*new.schema), out)?;
    }
    if stored.is_none() || is_changed(&old.defaults, &new.defaults) {
        DEFAULTS.put(&[], &v2::SessionDefaultsRecord::from_live(&*new.defaults), out)?;
    }
    let (old, new) = (&old.source_state, &new.source_state);
    if !Arc::ptr_eq(&old.build_histories, &new.build_histories) {
        for (name, old, new) in join_sorted(old.build_histories.iter(), new.build_histories.iter())
        {
            match new {
                _ if old == new => {}
                Some(new) => BUILD_HISTORY.put(
                    name.as_bytes(),
                    &v2::BuildHistoryRecord::from_live(new),
                    out,
                )?,
                None => out.delete(&BUILD_HISTORY.build_key(name.as_bytes())),
            }
        }
    }
    for (&id, old, new) in join_sorted(old.tables.iter(), new.tables.iter()) {
        if old.zip(new).is_none_or(|(old, new)| is_changed(old, new)) {
            encode_table_changes(id, old.map(Arc::as_ref), new.map(Arc::as_ref), out)?;
        }
    }
    Ok(())
}

fn encode_table_changes(
    id: TableId,
    old: Option<&TableState>,
    new: Option<&TableState>,
    out: &mut Writes,
) -> Result<()> {
    let table_suffix = id.0.to_be_bytes();
    match new {
        Some(state) => {
            TABLE_STATE.put(&table_suffix, &v2::TableStateRecord::from_live(state), out)?
        }
        None => out.delete(&TABLE_STATE.build_key(&table_suffix)),
    }
    let [old, new] = [old, new]
        .map(|state| state.into_iter().flat_map(|state| &state.generations).map(|it| (it.id, it)));
    for (id, old, new) in join_sorted(old, new) {
        let suffix = [table_suffix, id.to_suffix()];
        match (old, new) {
            (Some(old), Some(new)) if !is_changed(old, new) => {}
            (_, Some(new)) => GENERATION.put(
                suffix.as_flattened(),
                &v2::LeafGenerationRecord::from_live(&**new),
                out,
            )?,
            (_, None) => out.delete(&GENERATION.build_key(suffix.as_flattened())),
        }
    }
    Ok(())
}

fn is_changed<T: PartialEq>(old: &Arc<T>, new: &Arc<T>) -> bool {
    !Arc::ptr_eq(old, new) && old != new
}

/// A full outer join of two sequences that are sorted by key.
fn join_sorted<K: Ord + Copy, V>(
    old: impl Iterator<Item = (K, V)>,
    new: impl Iterator<Item = (K, V)>,
) -> impl Iterator<Item = (K, Option<V>, Option<V>)> {
    let (mut old, mut new) = (old.peekable(), new.peekable());
    std::iter::from_fn(move || {
        let key = old.peek().into_iter().chain(new.peek()).map(|(key, _)| *key).min()?;
        let old_value = old.next_if(|(old_key, _)| *old_key == key).map(|(_, value)| value);
        let new_value = new.next_if(|(new_key, _)| *new_key == key).map(|(_, value)| value);
        Some((key, old_value, new_value))
    })
}
