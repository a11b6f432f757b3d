//! The entries of a delivery queue, which are written with the checkpoint.
//!
//! ```text
//! keyspace, position, document id -> milliseconds since 1970, 0 or 1 for "unchanged", document
//! ```
//!
//! Numbers are big-endian. An empty document deletes. An entry has its row as of its position,
//! which is therefore a valid version on every follower, wherever their batches end.

use super::DocumentEncoder;
use crate::ids::KeyspaceId;
use crate::metadata::Metadata;
use crate::row::{self, CorruptionError};
use crate::schema::{Index, Table};
use crate::writes::Writes;
use outrigger_pg::position::Lsn;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueEntry<'a> {
    pub position: Lsn,
    pub id: &'a [u8],
    pub enqueued_ms: u64,
    /// The row was changed, but its document equals the previous one on this follower.
    pub is_unchanged: bool,
    pub body: &'a [u8],
}

impl<'a> QueueEntry<'a> {
    pub fn decode(key: &'a [u8], value: &'a [u8]) -> Result<Self, CorruptionError> {
        let decode_entry = || {
            let (position, id) = key.get(KeyspaceId::PREFIX_LEN..)?.split_first_chunk()?;
            let (enqueued_ms, rest) = value.split_first_chunk()?;
            let (&is_unchanged, body) = rest.split_first()?;
            Some(QueueEntry {
                position: Lsn(u64::from_be_bytes(*position)),
                id,
                enqueued_ms: u64::from_be_bytes(*enqueued_ms),
                is_unchanged: is_unchanged != 0,
                body,
            })
        };
        decode_entry().ok_or(CorruptionError::Framing)
    }
}

pub fn build_key(queue: KeyspaceId, position: Lsn, id: &[u8]) -> Vec<u8> {
    [&queue.to_prefix()[..], &position.0.to_be_bytes(), id].concat()
}

/// A key after the entries up to `position`, and before all others.
pub fn build_key_after(queue: KeyspaceId, position: Lsn) -> Vec<u8> {
    build_key(queue, Lsn(position.0.saturating_add(1)), &[])
}

/// What the entries of one commit share.
#[derive(Clone, Copy, Debug)]
pub struct CommitInfo {
    pub position: Lsn,
    pub now_ms: u64,
    /// The commit is a step of a large transaction. All its steps have one position, so that a
    /// row's later entry replaces an earlier one, which holds a state that was never committed.
    pub is_step: bool,
}

/// Writes the entries of one of a table's queues.
pub struct QueueWriter<'a> {
    document_encoder: DocumentEncoder<'a>,
    column_count: usize,
    commit_info: CommitInfo,
    /// Starts with the keyspace and the position.
    key: Vec<u8>,
    value: Vec<u8>,
}

impl<'a> QueueWriter<'a> {
    /// One writer for each queue that this copy of the table feeds.
    pub fn create_for_table(
        metadata: &'a Metadata,
        table: &'a Table,
        commit_info: CommitInfo,
    ) -> Vec<Self> {
        // A shadow table shares the queue of the table that it will replace, and does not write to it.
        let owns_queue = |index: &&Index| {
            let mut copies = metadata.schema.iter_copies(&table.name);
            let owner =
                copies.find(|copy| copy.indexes.iter().any(|it| it.keyspace == index.keyspace));
            owner.is_some_and(|owner| owner.id == table.id)
        };
        (table.iter_search_indexes().filter(owns_queue))
            .map(|index| QueueWriter {
                document_encoder: DocumentEncoder::new(table, metadata.get_state(table), index),
                column_count: table.columns.len(),
                commit_info,
                key: build_key(index.keyspace, commit_info.position, &[]),
                value: Vec::new(),
            })
            .collect()
    }

    /// Enqueues a changed row even if the net change is empty: another follower may have
    /// delivered a state in between.
    pub fn enqueue_change(
        &mut self,
        row_key: &[u8],
        old: Option<&[u8]>,
        new: Option<&[u8]>,
        out: &mut Writes,
    ) -> Result<(), CorruptionError> {
        let [old, new] = [old, new].map(|stored_row| {
            let datums = stored_row
                .map(|stored_row| row::split_datums(stored_row, self.column_count))
                .transpose();
            datums.map(|datums| datums.filter(|datums| self.document_encoder.includes_row(datums)))
        });
        let (old, new) = (old?, new?);
        let is_unchanged = match (&old, &new) {
            _ if self.commit_info.is_step => false,
            (Some(old), Some(new)) => self.document_encoder.has_equal_fields(old, new),
            _ => old.is_none() && new.is_none(),
        };
        self.key.truncate(KeyspaceId::PREFIX_LEN + size_of::<Lsn>());
        self.document_encoder.push_id(row_key, &mut self.key)?;
        self.value.clear();
        self.value.extend(self.commit_info.now_ms.to_be_bytes());
        self.value.push(u8::from(is_unchanged));
        if let Some(new) = new {
            self.document_encoder.push_body(&new, &mut self.value)?;
        }
        out.put(&self.key, &self.value);
        Ok(())
    }
}
