//! Runs a statement as the server does: as a sequence of budgeted steps.

use std::cell::Cell;
use std::fmt::Write;
use std::ops::ControlFlow;
use std::sync::Arc;

use outrigger_index::ids::GenerationId;
use outrigger_index::metadata::Metadata;
use outrigger_pg::ClientError;
use outrigger_value::budget::{Budget, BudgetError, Quota};
use outrigger_value::{Datum, TextStyle, Zone};

use super::memory_storage::MemoryStorage;
use crate::tests::{make_metadata, plan_lookup};
use crate::{Execution, OutputBuffer, ResultColumn, RowEncoder, RowRequest, RowWriter};

const INDEXES: &str = "
    CREATE INDEX by_a_b ON t (a, b);
    CREATE INDEX by_code ON t (code) INCLUDE (top);
    CREATE INDEX by_b_live ON t (b DESC) WHERE live;";

pub struct ExecutionFixture {
    metadata: Metadata,
    pub storage: MemoryStorage,
    pub memory_quota: Arc<Quota>,
    pub exhausted_step_count: Cell<usize>,
}

/// How one execution is divided into batches and blocks. It must not affect the result.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub page_length: usize,
    pub slice_work: u32,
    pub rows_per_request: Option<u64>,
}

/// Writes a row as one line, with its values separated by `|`.
struct LineEncoder(TextStyle);

impl Schedule {
    pub const SINGLE_BLOCK: Schedule =
        Schedule { page_length: 1, slice_work: u32::MAX, rows_per_request: None };
}

impl ExecutionFixture {
    /// Rows with the ids 1 to `row_count`. Those with an id above 9 are in a second leaf
    /// generation.
    pub fn new(row_count: u32, code_padding_bytes: usize, memory_bytes: usize) -> Self {
        let (metadata, mut storage) = (make_metadata(INDEXES), MemoryStorage::default());
        for id in 1..=row_count {
            let prefix = ["apple", "Apricot", "banana"][id as usize % 3];
            let values = [
                ("id", id.to_string()),
                ("a", (id % 4).to_string()),
                ("b", if id % 5 == 0 { "NULL".into() } else { (id * 7 % 13).to_string() }),
                ("code", format!("{prefix}{id}{}", ".".repeat(code_padding_bytes))),
                ("live", (id % 2 == 0).to_string()),
                ("top", format!("{}.50", id * 5 % 7)),
            ];
            let generation = GenerationId(if id > 9 { 2 } else { 1 });
            storage.insert_row(&metadata.schema.tables[0], generation, &values);
        }
        let memory_quota = Quota::new(memory_bytes).create_child(memory_bytes / 4 * 3);
        ExecutionFixture { metadata, storage, memory_quota, exhausted_step_count: Cell::new(0) }
    }

    /// Runs `step` under a budget that cannot yield, and if that is exhausted, under one that can.
    fn run_step<T>(
        &self,
        slice_work: u32,
        mut step: impl FnMut() -> Result<T, ClientError>,
    ) -> Result<T, ClientError> {
        let create_budget = || Budget::new(slice_work, &self.memory_quota);
        match create_budget().run(&mut step) {
            Err(BudgetError::WorkExhausted) => {
                self.exhausted_step_count.update(|count| count + 1);
                create_budget().with_yield_callback(|| ControlFlow::Continue(())).run(step)?
            }
            result => result?,
        }
    }

    /// Returns the lines of EXPLAIN, and the rows.
    pub fn execute(
        &mut self,
        sql: &str,
        schedule: Schedule,
    ) -> Result<(Vec<String>, String), ClientError> {
        self.storage.page_length = schedule.page_length;
        let (zone, slice_work) = (Zone::new_utc(), schedule.slice_work);
        let plan = self.run_step(slice_work, || plan_lookup(&self.metadata, sql))?;
        let scan = self.run_step(slice_work, || plan.bind(&[], &zone))?;
        let mut execution = Execution::new(scan, &self.memory_quota)?;
        let mut rows = String::new();
        while !execution.is_done() {
            let (encoder, columns) = (LineEncoder(TextStyle::default()), &plan.columns[..]);
            let request = &mut RowRequest::new(Some(encoder), columns, schedule.rows_per_request)?;
            let buffer = &mut OutputBuffer::new(&self.memory_quota);
            self.run_step(slice_work, || {
                execution.read_block(&self.storage, &mut RowWriter { request, columns, buffer })
            })?;
            rows += str::from_utf8(buffer).unwrap();
        }
        Ok((plan.explain(&[], &zone)?, rows))
    }

    /// The statement, plan, rows and storage calls of each line of `script`. Asserts that other
    /// schedules give the same result, and that no reservation is left.
    pub fn run_script(&mut self, script: &str) -> String {
        let mut transcript = String::new();
        for sql in script.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let MemoryStorage { seek_count, entry_count, fetch_count, .. } = &self.storage;
            [seek_count, entry_count, fetch_count].iter().for_each(|count| count.set(0));
            let expected = self.execute(sql, Schedule::SINGLE_BLOCK);
            let MemoryStorage { seek_count, entry_count, fetch_count, .. } = &self.storage;
            let [seeks, entries, fetches] = [seek_count, entry_count, fetch_count].map(Cell::get);
            let outcome = match &expected {
                Ok((plan, rows)) => format!(
                    "{}\n{rows}({seeks} seeks, {entries} entries, {fetches} row fetches)",
                    plan.join("\n")
                ),
                Err(error) => format!("ERROR {}: {error}", error.code.as_str()),
            };
            let statement = sql.get(..100).map_or(sql.to_owned(), |start| format!("{start}…"));
            writeln!(transcript, "> {statement}\n{outcome}\n").unwrap();
            for (page_length, slice_work, rows_per_request) in
                [(1, 1, None), (3, 1500, None), (64, u32::MAX, Some(1)), (4, 1, Some(2))]
            {
                let schedule = Schedule { page_length, slice_work, rows_per_request };
                assert_eq!(self.execute(sql, schedule), expected, "{statement} under {schedule:?}");
            }
            assert_eq!(self.memory_quota.get_used_amount(), 0, "{statement}");
        }
        transcript
    }
}

impl RowEncoder for LineEncoder {
    fn check_columns(&self, _: &[ResultColumn]) -> Result<(), ClientError> {
        Ok(())
    }

    fn get_text_style(&self, _: usize) -> Option<&TextStyle> {
        Some(&self.0)
    }

    fn begin_row(&self, _: u64, _: usize, _: &mut Vec<u8>) {}

    fn encode_value(
        &self,
        _: usize,
        column: &ResultColumn,
        value: Datum<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), ClientError> {
        out.extend(b"| ");
        match value {
            Some(value) => column.ty.write_text(value, &self.0, out)?,
            None => out.extend(b"NULL"),
        }
        out.push(b' ');
        Ok(())
    }

    fn end_row(&self, _: usize, out: &mut Vec<u8>) {
        out.extend(b"|\n");
    }
}
