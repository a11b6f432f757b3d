//! Implements the traits of `storage` over RocksDB.

use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use outrigger_apply::storage::{Read, Result};
use outrigger_index::ids::{GenerationId, KeyspaceId};
use outrigger_index::row::{self, CorruptionError};
use outrigger_index::schema::{Index, Table};
use outrigger_index::search::{DocumentEncoder, compute_digest};
use outrigger_index::source_state::TableState;
use outrigger_index::writes::Writes;
use outrigger_store::{ReadView, Store};
use serde_json::json;

use crate::mapping::build_field_mapping;
use crate::storage::{
    DocumentSchema, KeyValueRead, KeyVisitor, RowVisitor, Storage, TableView, ValueVisitor,
    ViewInfo,
};

pub struct SearchIndexView {
    view: Arc<ReadView>,
    info: ViewInfo,
    store: Store,
}

impl SearchIndexView {
    /// `None` if `view` does not have `queue`.
    pub fn open(
        store: &Store,
        view: Arc<ReadView>,
        queue: KeyspaceId,
    ) -> Result<Option<Arc<dyn TableView>>> {
        let metadata = view.get_metadata();
        let Some((table, _)) = metadata.schema.find_queue_owner(queue) else { return Ok(None) };
        let (checkpoint, state) = (view.read_checkpoint()?, metadata.get_state(table));
        let info = ViewInfo {
            queue,
            timeline: checkpoint.timeline,
            checkpoint_lsn: checkpoint.lsn,
            position: view.get_position(),
            is_loaded: state.is_loaded(),
            has_loaded_copy: metadata
                .schema
                .iter_copies(&table.name)
                .any(|copy| metadata.is_loaded(copy)),
            newest_generation_id: state.generations.last().map_or(GenerationId(0), |it| it.id),
            schema_token: Arc::clone(metadata) as _,
        };
        Ok(Some(Arc::new(SearchIndexView { view, info, store: store.clone() })))
    }

    fn get_table_and_index(&self) -> (&Table, &TableState, &Index) {
        let metadata = self.view.get_metadata();
        let (table, index) =
            metadata.schema.find_queue_owner(self.info.queue).expect("`open` has found the queue");
        (table, metadata.get_state(table), index)
    }
}

impl TableView for SearchIndexView {
    fn get_info(&self) -> &ViewInfo {
        &self.info
    }

    fn compute_schema(&self) -> DocumentSchema {
        let (table, state, index) = self.get_table_and_index();
        let columns = [&table.row_key[..], &index.bound_index.get_columns()].concat();
        let types = Vec::from_iter(
            columns.iter().map(|&column| table.columns[column].column.ty.to_digest_json()),
        );
        let mut leaves =
            Vec::from_iter(state.generations.iter().map(|generation| &generation.leaf));
        leaves.sort_by_key(|leaf| leaf.oid);
        let ddl_markers = Vec::from_iter(leaves.iter().map(|leaf| {
            let column_numbers =
                Vec::from_iter(columns.iter().map(|&column| leaf.attributes[column].number));
            (leaf.oid, leaf.filenode, &leaf.attachment_xmins, column_numbers)
        }));
        let key_names =
            Vec::from_iter(table.row_key.iter().map(|&column| &table.columns[column].column.name));
        let preloaded =
            state.generations.iter().filter(|it| it.load_state.get_tuple_id_count() > 0);
        let encoder = DocumentEncoder::new(table, state, index);
        DocumentSchema {
            catalog_digest: compute_digest(
                json!([index.definition.text, types, ddl_markers]).to_string().as_bytes(),
            ),
            // The ids of a partitioned table end with the oids of its leaves.
            id_format: json!([key_names, table.is_partitioned.then_some(state.oid)]).to_string(),
            leaves: BTreeSet::from_iter(leaves.iter().map(|leaf| leaf.oid)),
            preloaded_leaves: preloaded.map(|generation| generation.leaf.oid).collect(),
            properties: encoder
                .iter_fields()
                .map(|(name, ty)| (name.to_owned(), build_field_mapping(ty)))
                .collect(),
        }
    }

    fn scan_rows(&self, next_key: &mut Vec<u8>, visit: RowVisitor<'_>) -> Result<bool> {
        let (table, state, index) = self.get_table_and_index();
        if next_key.is_empty() {
            next_key.extend(table.row_keyspace.to_prefix());
        }
        let (encoder, mut id, mut body) =
            (DocumentEncoder::new(table, state, index), Vec::new(), Vec::new());
        self.scan_batch(next_key, &table.row_keyspace.to_end_key(), &mut |key, value| {
            let Some(generation) =
                GenerationId::from_key(key).and_then(|id| state.get_generation(id))
            else {
                return Ok(ControlFlow::Continue(()));
            };
            let row = row::split_datums(value, table.columns.len())?;
            if !encoder.includes_row(&row) {
                return Ok(ControlFlow::Continue(()));
            }
            id.clear();
            body.clear();
            encoder.push_id(key, &mut id)?;
            encoder.push_body(&row, &mut body)?;
            Ok(visit(generation.leaf.oid, &id, &body))
        })
    }

    fn estimate_scanned_fraction(&self, next_key: &[u8]) -> f64 {
        let keyspace = self.get_table_and_index().0.row_keyspace;
        let scanned_bytes = self.store.estimate_range_bytes(&keyspace.to_prefix(), next_key);
        (scanned_bytes as f64 / self.store.estimate_keyspace_bytes(keyspace).max(1) as f64).min(1.0)
    }
}

impl KeyValueRead for SearchIndexView {
    fn get_values(&self, keys: &[&[u8]], visit: ValueVisitor<'_>) -> Result<()> {
        self.view.get_each(keys, visit)
    }

    fn scan_range(&self, keys: Range<&[u8]>, visit: KeyVisitor<'_>) -> Result<()> {
        self.view.scan_each(keys, visit)
    }

    fn get_value(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.view.get(key)?.map(|value| value.to_vec()))
    }
}

impl KeyValueRead for Store {
    fn get_values(&self, keys: &[&[u8]], visit: ValueVisitor<'_>) -> Result<()> {
        self.get_auxiliary_view().get_each(keys, visit)
    }

    fn scan_range(&self, keys: Range<&[u8]>, visit: KeyVisitor<'_>) -> Result<()> {
        self.get_auxiliary_view().scan_each(keys, visit)
    }
}

impl Storage for Store {
    fn apply_writes(&self, deleted_ranges: &[Range<Vec<u8>>], writes: &Writes) -> Result<()> {
        Ok(self.write_auxiliary(deleted_ranges, writes)?)
    }

    fn sync_writes(&self) -> Result<()> {
        Ok(self.sync()?)
    }

    fn report_corruption(&self, cause: &CorruptionError) {
        self.record_corruption(cause);
    }
}
