//! Acts as a load worker: measures leaves, and reads chunks by range and by key.

use std::ops::Range;

use outrigger_apply::applier::LoadedChunk;
use outrigger_index::row_limits::RowLimits;
use outrigger_index::schema::Table;
use outrigger_index::source_state::{LeafGeneration, LoadState};
use outrigger_pg::Oid;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::Session;
use crate::schema::{ID, Row, encode_datum, encode_row, remove_dropped_columns};
use crate::source::MockSource;

impl Session {
    pub(super) fn run_load_step(&mut self, source: &mut MockSource, rng: &mut SmallRng) {
        let metadata = self.applier.get_metadata().clone();
        let generations = metadata.iter_tables().flat_map(|(table, state)| {
            state.generations.iter().map(move |generation| (table, generation))
        });
        let Some((table, generation)) =
            generations.filter(|(_, generation)| !generation.load_state.is_done()).choose(rng)
        else {
            return;
        };
        let LoadState::Reading { remaining_ranges, .. } = &generation.load_state else {
            source.wait_for_writers(rng);
            let tuples = source.take_snapshot().0.iter_leaf(generation.leaf.oid.0);
            let end = tuples.map(|(tuple_id, _)| tuple_id + 1).max().unwrap_or(0);
            self.pending_load_range
                .get_or_insert_with(|| (source.write_resume_token(rng), (generation.id, end)));
            return;
        };
        if let Some(unread_range) = remaining_ranges.choose(rng) {
            let start =
                if rng.random_bool(0.8) { unread_range.start } else { unread_range.end - 1 };
            let range = start..unread_range.end.min(start + rng.random_range(4..16));
            return self.read_chunk(
                source,
                table,
                generation,
                range.clone(),
                rng,
                |tuple_id, _| range.contains(&tuple_id),
            );
        }
        let keys = self.applier.finish_load(generation.id).unwrap();
        if !keys.is_empty() {
            self.events.push("read incomplete rows by key");
            let is_requested =
                |row: &Row| keys.contains(&vec![encode_datum(row[ID].unwrap()).to_vec()]);
            self.read_chunk(source, table, generation, 0..0, rng, |_, row| is_requested(row));
        }
    }

    fn read_chunk(
        &mut self,
        source: &mut MockSource,
        table: &Table,
        generation: &LeafGeneration,
        range: Range<u64>,
        rng: &mut SmallRng,
        is_selected: impl Fn(u64, &Row) -> bool,
    ) {
        let (Oid(leaf), (heap, snapshot)) = (generation.leaf.oid, source.take_snapshot());
        if Oid(heap.filenodes[leaf as usize]) == generation.leaf.filenode {
            let selected_rows =
                heap.iter_leaf(leaf).filter(|(tuple_id, row)| is_selected(*tuple_id, row));
            let rows: Vec<u8> = selected_rows
                .flat_map(|(_, row)| remove_dropped_columns(table, &encode_row(table, row, &[])))
                .collect();
            let limits = (usize::MAX, RowLimits::UNLIMITED);
            let chunk =
                LoadedChunk::new(table, generation.id, range, &rows, snapshot, limits).unwrap();
            self.pending_chunks.push((source.write_resume_token(rng), chunk));
        }
    }
}
