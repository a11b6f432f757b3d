//! The work between transactions: reconciling the schema, applying chunks, and maintenance.

use outrigger_apply::reconcile::{reconcile_schema, would_change_tables};
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::IteratorRandom;

use super::Session;
use crate::schema::Indexes;
use crate::source::MockSource;

impl Session {
    /// Reads the catalog, unless the last catalog snapshot is still waiting for the stream.
    pub fn read_catalog(&mut self, source: &mut MockSource, indexes: &Indexes, rng: &mut SmallRng) {
        if self.pending_schema.is_none() {
            let target = indexes.to_target_schema(source.take_snapshot().0);
            let required_lsn = match would_change_tables(self.applier.get_metadata(), &target) {
                true => source.write_resume_token(rng),
                false => source.end_of_wal,
            };
            self.pending_schema = Some((required_lsn, target));
        }
    }

    /// Runs one of the operations that the writer performs between transactions.
    pub fn run_writer_step(&mut self, source: &mut MockSource, rng: &mut SmallRng) {
        if !self.applier.is_at_transaction_boundary() {
            return;
        }
        let position = self.applier.get_position();
        let ready_index = (0..self.pending_chunks.len())
            .filter(|&chunk_index| self.pending_chunks[chunk_index].0 <= position)
            .choose(rng);
        self.commit_changes(source);
        if let Some((_, target)) =
            self.pending_schema.take_if(|(required_lsn, _)| *required_lsn <= position)
        {
            self.applier.edit_schema(|draft| reconcile_schema(draft, &target, position));
            self.events.extend(
                self.applier.get_metadata().schema.tables.get(1).map(|_| "loaded a shadow table"),
            );
        } else if let Some((_, end)) =
            self.pending_load_range.take_if(|(required_lsn, _)| *required_lsn <= position)
        {
            self.applier.set_load_ranges(&[end]);
        } else if let Some(ready_index) = ready_index.filter(|_| rng.random_bool(0.8)) {
            let is_applied =
                self.applier.apply_chunk(self.pending_chunks.swap_remove(ready_index).1).unwrap();
            self.events.push(if is_applied { "applied a chunk" } else { "refused a chunk" });
        } else if self.applier.needs_maintenance() && rng.random_bool(0.7) {
            let mut indexes =
                self.applier.get_metadata().schema.tables.iter().flat_map(|table| &table.indexes);
            let is_backfilling = indexes.any(|index| !index.is_backfilled);
            self.events.push(if is_backfilling { "backfilled" } else { "purged" });
            self.applier.run_maintenance_step(rng.random_range(1..12)).unwrap();
        } else {
            self.run_load_step(source, rng);
        }
        self.commit_changes(source);
    }

    fn commit_changes(&mut self, source: &MockSource) {
        if self.applier.has_changes() {
            self.commit(source);
        }
    }

    fn receive_all(&mut self, source: &MockSource) {
        while !self.applier.is_at_transaction_boundary()
            || self.applier.get_position() < source.end_of_wal
        {
            self.receive_message(source);
        }
    }

    /// With no new writes on the source, runs until every index is built and maintenance is
    /// complete.
    pub fn run_until_built(
        &mut self,
        source: &mut MockSource,
        indexes: &Indexes,
        rng: &mut SmallRng,
    ) {
        source.wait_for_writers(rng);
        self.receive_all(source);
        self.pending_schema = None;
        self.read_catalog(source, indexes, rng);
        for _ in 0..1000 {
            self.receive_all(source);
            self.run_writer_step(source, rng);
            let metadata = self.applier.get_metadata();
            if metadata.iter_tables().all(|(_, state)| state.is_loaded())
                && !self.applier.needs_maintenance()
            {
                assert!(
                    metadata
                        .schema
                        .iter_definitions()
                        .all(|it| metadata.source_state.get_build_history(&it.name).is_built),
                    "{metadata:#?}"
                );
                assert_eq!(metadata.schema.tables.len(), 1);
                return assert_eq!(
                    metadata.schema.tables[0].indexes.len(),
                    metadata.schema.declared_indexes.len()
                );
            }
        }
        panic!("the builds did not finish in 1000 steps: {:#?}", self.applier.get_metadata());
    }
}
