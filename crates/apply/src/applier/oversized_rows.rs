//! Defers a streamed row to a load if it exceeds a limit, or the stream reader discarded a value.
//!
//! The row's generation returns to the last phase of loading, with no range to read, and the row
//! becomes an incomplete dirty row of which only the key is known. The load reads such rows by key,
//! and cannot finish while one exceeds a limit. So the table stays blocked across restarts, changes
//! to its other rows are still applied, and it needs no reload once the row is shortened or
//! deleted.

use outrigger_index::draft::MetadataDraft;
use outrigger_index::ids::GenerationId;
use outrigger_index::row::{self, Cell, CorruptionError, Datums};
use outrigger_index::schema::Table;
use outrigger_index::source_state::LoadState;

/// Copies the row key of `row`, and marks all other cells as unknown.
pub fn strip_to_row_key(table: &Table, row: &[u8]) -> Result<Vec<u8>, CorruptionError> {
    let (mut datums, mut stripped_row) = (Datums::new(), Vec::new());
    row::split_known_datums(row, &mut datums)?;
    for (column_index, &datum) in datums.iter().enumerate() {
        let is_key = table.row_key.contains(&column_index);
        row::push_cell(
            &mut stripped_row,
            if is_key { Cell::Known(datum) } else { Cell::Unchanged },
        );
    }
    Ok(stripped_row)
}

/// Returns `generation_id`, which must be loaded, to the last phase of loading.
pub fn reopen_load(draft: &mut MetadataDraft, generation_id: GenerationId) {
    let id_allocator = &mut draft.id_allocator;
    for copy in draft.tables.values_mut().flatten() {
        let Some(generation) = copy.state.get_generation_mut(generation_id) else { continue };
        let end = generation.load_state.get_tuple_id_count();
        generation.load_state = LoadState::Reading { remaining_ranges: Vec::new(), end };
        copy.state.dirty_row_keyspace.get_or_insert_with(|| id_allocator.allocate_keyspace());
        // A load writes no queue entries, so a search index must be reindexed.
        for index in copy.table.indexes.iter_mut().filter(|it| it.bound_index.kind.has_queue()) {
            index.keyspace = id_allocator.allocate_keyspace();
        }
    }
}
