//! Records why builds are paused: for lack of disk space, or by a row that exceeds a limit.

use std::collections::HashMap;

use outrigger_apply::applier::BlockedBackfill;
use outrigger_index::ids::{GenerationId, KeyspaceId};
use outrigger_index::metadata::Metadata;
use outrigger_index::row_limits::OversizedRow;
use outrigger_index::schema::{Index, Table};
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::TableName;
use parking_lot::Mutex;

use crate::options::{KEY_LIMIT_DIVISOR, Options, ROW_LIMIT_DIVISOR};

/// A generation, and the first tuple id of a read. `None` stands for the reads by key.
pub type ReadId = (GenerationId, Option<u64>);

#[derive(Default)]
pub struct PausedBuilds {
    /// The free bytes that a build needs. The key is the table's row keyspace for a load, and the
    /// index's keyspace for a backfill.
    pub required_bytes: Mutex<HashMap<KeyspaceId, u64>>,
    /// The reads of a load that have failed on an oversized row.
    pub blocked_reads: Mutex<HashMap<ReadId, Diagnostic>>,
    /// By the keyspace of the index.
    blocked_backfills: Mutex<HashMap<KeyspaceId, Diagnostic>>,
}

impl PausedBuilds {
    /// Records the result of a check for disk space, and returns whether the build may continue.
    pub fn record_space_check(&self, build_keyspace: KeyspaceId, check: Result<(), u64>) -> bool {
        match check {
            Ok(()) => self.required_bytes.lock().remove(&build_keyspace),
            Err(bytes) => self.required_bytes.lock().insert(build_keyspace, bytes),
        };
        check.is_ok()
    }

    pub fn set_blocked_backfills(&self, options: &Options, backfills: &[BlockedBackfill]) {
        let entries = backfills.iter().flat_map(|backfill| {
            let diagnostic = describe_oversized_row(options, &backfill.table, &backfill.row);
            backfill.index_keyspaces.iter().map(move |&keyspace| (keyspace, diagnostic.clone()))
        });
        *self.blocked_backfills.lock() = entries.collect();
    }

    /// Why the build of `index` is paused, if it is.
    pub fn get_diagnostic(
        &self,
        metadata: &Metadata,
        table: &Table,
        index: &Index,
    ) -> Option<Diagnostic> {
        let state = metadata.get_state(table);
        let (build_keyspace, oversized_row) = if state.is_loaded() {
            let keyspace = (!index.is_backfilled).then_some(index.keyspace)?;
            (keyspace, self.blocked_backfills.lock().get(&keyspace).cloned())
        } else {
            let blocked_reads = self.blocked_reads.lock();
            let reads = blocked_reads.iter().filter(|((generation_id, _), _)| {
                state.get_generation(*generation_id).is_some_and(|it| !it.load_state.is_done())
            });
            (table.row_keyspace, reads.min_by_key(|(id, _)| **id).map(|(_, it)| it.clone()))
        };
        oversized_row.or_else(|| {
            let megabytes = self.required_bytes.lock().get(&build_keyspace)?.div_ceil(1 << 20);
            Some(Diagnostic::new(
                format!(
                    "the build is paused, since less than {megabytes} MB of disk space is free"
                ),
                "free space in the data directory or enlarge its volume, and the build continues; \
                 or remove an index and run `outrigger reload`",
            ))
        })
    }
}

pub fn describe_oversized_row(
    options: &Options,
    table: &TableName,
    OversizedRow { row_key, index_name, bytes }: &OversizedRow,
) -> Diagnostic {
    let row = match row_key {
        Some(row_key) => format!("the row of {table} with {row_key}"),
        None => format!("a row of {table}"),
    };
    let limits = options.get_row_limits();
    let (subject, max_bytes, divisor) = match index_name {
        Some(name) => (format!("key for index {name}"), limits.max_key_bytes, KEY_LIMIT_DIVISOR),
        None => ("stored columns".to_owned(), limits.max_row_bytes, ROW_LIMIT_DIVISOR),
    };
    let mut remedy = "shorten or delete that row on the source, or remove the large column from \
                      the indexes and from `all_columns`"
        .to_owned();
    // One megabyte more covers the difference between a row's size in COPY and in the store.
    let required_megabytes = (bytes * divisor).div_ceil(1 << 20) + 1;
    if *bytes <= Options::MAX_ROW_BYTES {
        remedy += &format!(", or set `memory` to {required_megabytes}MB and restart the follower");
    }
    Diagnostic::new(
        format!("{row} has {bytes} bytes in its {subject}, and the limit is {max_bytes} bytes"),
        remedy + "; the indexes then recover automatically",
    )
}
