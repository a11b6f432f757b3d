//! The documents that the cluster has rejected: the latest version of each row.
//!
//! A record is a row of three datums: the version, the cluster's reason and the document.

use std::cmp::Reverse;
use std::ops::{ControlFlow, Range};

use outrigger_apply::storage::Result;
use outrigger_index::row::{self, CorruptionError};
use outrigger_index::writes::Writes;
use outrigger_pg::position::Lsn;
use serde::{Deserialize, Serialize};

use crate::bulk_batch::{BulkBatch, BulkItem, RejectedItems};
use crate::delivery_state::{build_quarantine_prefix, get_prefix_range};
use crate::storage::Storage;

#[derive(Clone)]
pub struct Quarantine {
    pub key_range: Range<Vec<u8>>,
    pub document_count: u64,
}

pub struct QuarantineRecord<'a> {
    pub item: BulkItem<'a>,
    reason: &'a [u8],
}

/// The first documents in one index's quarantine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QuarantineListing {
    pub index: String,
    pub quarantined: u64,
    pub documents: Vec<RejectedDocument>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RejectedDocument {
    pub id: String,
    pub position: Lsn,
    pub reason: String,
}

impl Quarantine {
    pub fn load(storage: &dyn Storage, index_name: &str) -> Result<Quarantine> {
        let key_range = get_prefix_range(&build_quarantine_prefix(index_name));
        let mut document_count = 0;
        storage.scan_range(&key_range.start[..]..&key_range.end[..], &mut |_, _| {
            document_count += 1;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(Quarantine { key_range, document_count })
    }

    /// A resumable scan, which starts at `key_range.start`.
    pub fn scan_records(
        &self,
        storage: &dyn Storage,
        next_key: &mut Vec<u8>,
        mut visit: impl FnMut(QuarantineRecord<'_>) -> ControlFlow<()>,
    ) -> Result<bool> {
        storage.scan_batch(next_key, &self.key_range.end, &mut |key, value| {
            Ok(visit(QuarantineRecord::decode(&key[self.key_range.start.len()..], value)?))
        })
    }

    pub fn list_documents(
        &self,
        storage: &dyn Storage,
        limit: usize,
    ) -> Result<Vec<RejectedDocument>> {
        let mut documents = Vec::new();
        self.scan_records(
            storage,
            &mut self.key_range.start.clone(),
            |QuarantineRecord { item, reason }| {
                if documents.len() == limit {
                    return ControlFlow::Break(());
                }
                let [id, reason] =
                    [item.id, reason].map(|text| String::from_utf8_lossy(text).into_owned());
                documents.push(RejectedDocument { id, position: item.version, reason });
                ControlFlow::Continue(())
            },
        )?;
        Ok(documents)
    }

    pub fn delete_all(&mut self, storage: &dyn Storage) -> Result<()> {
        if self.document_count > 0 {
            storage.apply_writes(std::slice::from_ref(&self.key_range), &Writes::default())?;
            self.document_count = 0;
        }
        Ok(())
    }

    /// Adds the rejected items of `batch`, and removes the records that its other items replace.
    pub fn apply_batch_results(
        &mut self,
        storage: &dyn Storage,
        batch: &BulkBatch,
        rejected: &RejectedItems,
    ) -> Result<()> {
        if rejected.is_empty() && self.document_count == 0 {
            return Ok(());
        }
        let mut latest_items =
            Vec::from_iter((0..batch.get_item_count()).map(|index| (batch.get_item(index), index)));
        latest_items.sort_by_key(|(item, _)| (item.id, Reverse(item.version)));
        latest_items.dedup_by_key(|(item, _)| item.id);
        let keys = Vec::from_iter(
            latest_items.iter().map(|(item, _)| [&self.key_range.start, item.id].concat()),
        );
        let (mut writes, mut document_count) = (Writes::default(), self.document_count);
        storage.get_values(
            &Vec::from_iter(keys.iter().map(Vec::as_slice)),
            &mut |key_index, value| {
                let (item, item_index) = &latest_items[key_index];
                let record =
                    value.map(|value| QuarantineRecord::decode(item.id, value)).transpose()?;
                match (record, rejected.get(item_index).map(String::as_bytes)) {
                    (Some(record), _) if record.item.version > item.version => {}
                    (Some(record), Some(reason))
                        if (record.item.version, record.reason) == (item.version, reason) => {}
                    (record, Some(reason)) => {
                        let mut value = Vec::new();
                        for datum in [&item.version.0.to_be_bytes(), reason, item.body] {
                            row::push_datum(&mut value, Some(datum));
                        }
                        writes.put(&keys[key_index], &value);
                        document_count += u64::from(record.is_none());
                    }
                    (Some(_), None) => {
                        writes.delete(&keys[key_index]);
                        document_count -= 1;
                    }
                    (None, None) => {}
                }
                Ok(())
            },
        )?;
        if !writes.is_empty() {
            storage.apply_writes(&[], &writes)?;
            self.document_count = document_count;
            // After a crash, the queue can be trimmed to the position in the lease. The entries
            // that would repeat this write are then gone.
            storage.sync_writes()?;
        }
        Ok(())
    }
}

impl<'a> QuarantineRecord<'a> {
    fn decode(id: &'a [u8], value: &'a [u8]) -> Result<Self> {
        let [Some(version), Some(reason), Some(body)] = row::split_datums(value, 3)?[..] else {
            return Err(CorruptionError::Framing.into());
        };
        let version =
            Lsn(u64::from_be_bytes(version.try_into().map_err(|_| CorruptionError::Framing)?));
        Ok(QuarantineRecord { item: BulkItem { id, version, body }, reason })
    }
}
