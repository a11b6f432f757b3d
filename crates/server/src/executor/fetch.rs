//! Moves the rows of a result to a front end's sink.

use std::collections::VecDeque;
use std::io;

use outrigger_pg::ClientError;
use outrigger_query::{OutputBuffer, ResultColumn, RowEncoder, RowRequest, RowWriter};

use super::context::StatementContext;
use super::cursor::{Cursor, ViewReader};
use super::scheduler::Executor;
use crate::admission::{IndexLimiter, ScanPermit};
use crate::refusal::Result;

/// A row that is computed without a table.
pub type Row = Vec<Option<Vec<u8>>>;

/// The output of a front end to its client.
pub trait RowSink: Send {
    fn get_buffer(&mut self) -> &mut OutputBuffer;

    /// Empties the buffer. It is cancel safe.
    fn flush(&mut self) -> impl Future<Output = io::Result<()>> + Send;
}

impl Executor {
    /// Writes rows until `request` is complete or the result ends. The last rows stay in the buffer
    /// of `sink`.
    pub async fn fetch_rows<E: RowEncoder + Clone + Send + 'static>(
        &self,
        cursor: &mut Cursor,
        request: &mut RowRequest<E>,
        sink: &mut impl RowSink,
        context: &StatementContext<'_>,
    ) -> Result<()> {
        let limiter = &*cursor.limiter;
        let Some(mut reader) = cursor.reader.take() else { return Ok(()) };
        let permit = cursor.permit.take();
        let ingress_deadline = self.get_ingress_deadline("a scan permit");
        context.check_deadline(ingress_deadline)?;
        let _permit = permit.map_or_else(|| self.admission.admit_lookup(Some(limiter)), Ok)?;
        context.try_step_inline(|| reader.read_block(request, sink.get_buffer()))?.transpose()?;
        if !reader.execution.is_done() && !request.is_complete() {
            let scan_permit = limiter.acquire_scan_permit();
            let scan_permit =
                Box::pin(context.run_with_deadline(ingress_deadline, scan_permit)).await?;
            let deadline = self.start_processing_deadline();
            let blocks = self.read_blocks(reader, scan_permit, limiter, request, sink, context);
            reader = Box::pin(context.run_with_deadline(deadline, blocks)).await??;
        }
        cursor.reader = Some(reader).filter(|reader| !reader.execution.is_done());
        limiter.latency.observe(context.arrival_time.elapsed().as_secs_f64());
        Ok(())
    }

    async fn read_blocks<E: RowEncoder + Clone + Send + 'static>(
        &self,
        mut reader: Box<ViewReader>,
        mut scan_permit: ScanPermit,
        limiter: &IndexLimiter,
        request: &mut RowRequest<E>,
        sink: &mut impl RowSink,
        context: &StatementContext<'_>,
    ) -> Result<Box<ViewReader>> {
        while !reader.execution.is_done() && !request.is_complete() {
            if sink.get_buffer().needs_flush() {
                scan_permit = flush_without_permit(sink, scan_permit, limiter).await?;
            }
            // The step owns all of its state, so that this future can be dropped while it runs.
            let (mut step_request, mut block) =
                (request.clone(), OutputBuffer::new(context.memory_quota));
            let step = move || {
                let result = reader.read_block(&mut step_request, &mut block);
                result.map(|()| (reader, step_request, block))
            };
            (reader, *request, block) =
                self.scan_threads.run_step(context.memory_quota, step).await??;
            if needs_flush_before(&block, sink) {
                scan_permit = flush_without_permit(sink, scan_permit, limiter).await?;
            }
            sink.get_buffer().append_buffer(block)?;
        }
        Ok(reader)
    }

    /// Like [`Executor::fetch_rows`], for rows that are already computed.
    pub async fn fetch_local_rows<E: RowEncoder + Clone + Send + 'static>(
        &self,
        rows: &mut VecDeque<Row>,
        columns: &[ResultColumn],
        request: &mut RowRequest<E>,
        sink: &mut impl RowSink,
        context: &StatementContext<'_>,
    ) -> Result<()> {
        // Covers the rows from the first wait on.
        let mut reservation = context.memory_quota.create_empty_reservation();
        while !request.is_complete()
            && let Some(row) = rows.pop_front()
        {
            let buffer = sink.get_buffer();
            let step = || write_local_row(&row, RowWriter { request, columns, buffer });
            if context.try_step_inline(step)?.transpose()?.is_some() {
                continue;
            }
            reservation.resize(rows.iter().chain([&row]).map(estimate_row_bytes).sum())?;
            let (mut step_request, columns, mut block) =
                (request.clone(), columns.to_vec(), OutputBuffer::new(context.memory_quota));
            let step = move || {
                let (request, columns, buffer) = (&mut step_request, &columns[..], &mut block);
                let result = write_local_row(&row, RowWriter { request, columns, buffer });
                result.map(|()| (step_request, block))
            };
            (*request, block) = Box::pin(self.run_long_step(context, step)).await??;
            if needs_flush_before(&block, sink) {
                sink.flush().await.map_err(ClientError::client_disconnected)?;
            }
            sink.get_buffer().append_buffer(block)?;
        }
        Ok(())
    }
}

pub fn estimate_row_bytes(row: &Row) -> usize {
    size_of_val(&row[..]) + row.iter().flatten().map(Vec::len).sum::<usize>()
}

fn write_local_row(row: &Row, mut writer: RowWriter<'_, impl RowEncoder>) -> Result<()> {
    writer.write_row(row.iter().map(|value| Ok(value.as_ref())))
}

/// A `block` with a large row is not copied. It replaces the sink's buffer once that is empty.
fn needs_flush_before(block: &OutputBuffer, sink: &mut impl RowSink) -> bool {
    block.len() > 2 * OutputBuffer::FLUSH_THRESHOLD_BYTES && !sink.get_buffer().is_empty()
}

/// A client that reads slowly must not keep other lookups from scanning.
async fn flush_without_permit(
    sink: &mut impl RowSink,
    scan_permit: ScanPermit,
    limiter: &IndexLimiter,
) -> Result<ScanPermit> {
    drop(scan_permit);
    sink.flush().await.map_err(ClientError::client_disconnected)?;
    Ok(limiter.acquire_scan_permit().await)
}
