//! The task that runs one `DeliveryMachine`: it collects the input, and executes the actions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use outrigger_index::metadata::Metadata;
use outrigger_pg::names::TableName;
use outrigger_store::ReadView;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::{AbortHandle, JoinSet, block_in_place, yield_now};
use tokio::time::{sleep, sleep_until};

use crate::delivery_context::DeliveryContext;
use crate::error::Result;
use crate::machine::{
    Action, CallId, Config, Declaration, DeliveryMachine, Event, IndexReport, IndexSpec, Input,
};
use crate::progress::Owner;
use crate::request::Response;
use crate::store_adapter::SearchIndexView;

/// Every commit publishes a view. The views within this time share one step.
const MIN_VIEW_INTERVAL: Duration = Duration::from_millis(10);
/// Larger requests are no faster, and smaller ones are far slower.
const MIN_REQUEST_BYTES: usize = 32 << 10;
const MAX_REQUEST_BYTES: usize = 4 << 20;

pub enum Command {
    /// Replies once every quarantined document has been sent again.
    RetryQuarantine(oneshot::Sender<()>),
    Reindex,
    PauseTrimming(oneshot::Sender<TrimPause>),
}

/// While this exists, the queue keeps its entries from `cursor` on.
pub struct TrimPause {
    pub cursor: Vec<u8>,
    _token: Arc<()>,
}

#[derive(Clone)]
pub struct DriverHandle {
    pub commands: mpsc::UnboundedSender<Command>,
    /// `None` while the index has no queue.
    pub report: watch::Receiver<Option<IndexReport>>,
}

pub struct Driver {
    context: Arc<DeliveryContext>,
    index_name: String,
    machine: DeliveryMachine,
    commands: mpsc::UnboundedReceiver<Command>,
    report: watch::Sender<Option<IndexReport>>,
    requests: JoinSet<(CallId, Result<Response>)>,
    abort_handles: BTreeMap<CallId, AbortHandle>,
    retry_waiters: Vec<oneshot::Sender<()>>,
    /// Each `TrimPause` has a clone.
    trim_token: Arc<()>,
    /// The metadata that `queue` and `memory_bytes` were derived from.
    metadata: Option<Arc<Metadata>>,
    queue: Option<(Arc<IndexSpec>, TableName)>,
    memory_bytes: usize,
}

impl Driver {
    pub fn new(context: Arc<DeliveryContext>, index_name: String) -> (Driver, DriverHandle) {
        let options = &context.options;
        let config = Config {
            index_name: index_name.clone(),
            worker_count: options.worker_count,
            max_queue_bytes: options.max_queue_bytes,
            handover_timeout: options
                .lease
                .as_ref()
                .map(|lease| lease.timeout + lease.renewal_interval * 2),
        };
        let ((command_sender, commands), (report, report_receiver)) =
            (mpsc::unbounded_channel(), watch::channel(None));
        let driver = Driver {
            context,
            index_name,
            machine: DeliveryMachine::new(config, rand::random()),
            commands,
            report,
            requests: JoinSet::new(),
            abort_handles: BTreeMap::new(),
            retry_waiters: Vec::new(),
            trim_token: Arc::default(),
            metadata: None,
            queue: None,
            memory_bytes: 0,
        };
        (driver, DriverHandle { commands: command_sender, report: report_receiver })
    }

    /// Returns once the follower has stopped, or the index is dropped.
    pub async fn run(mut self) -> Result<()> {
        let context = Arc::clone(&self.context);
        let (mut event, mut lease) = (Event::InputChanged, context.lease.subscribe());
        loop {
            let view_change = context.view_registry.wait_for_change();
            let is_stopping = context.shutdown_token.is_cancelled();
            let (wake_time, is_finished) = block_in_place(|| self.run_step(event))?;
            if is_finished {
                return Ok(());
            }
            let timer = async {
                match wake_time {
                    Some(time) if time <= Instant::now() => yield_now().await,
                    Some(time) => sleep_until(time.into()).await,
                    None => std::future::pending().await,
                }
            };
            event = tokio::select! {
                biased;
                Some(command) = self.commands.recv() => self.handle_command(command),
                Some(result) = self.requests.join_next() => match result {
                    Ok((id, result)) => {
                        self.abort_handles.remove(&id);
                        Event::Response(id, result)
                    }
                    Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                    Err(_) => Event::InputChanged,
                },
                () = timer => Event::InputChanged,
                _ = async { tokio::join!(sleep(MIN_VIEW_INTERVAL), view_change) } => Event::InputChanged,
                _ = lease.changed() => Event::InputChanged,
                () = context.shutdown_token.cancelled(), if !is_stopping => Event::InputChanged,
            };
        }
    }

    fn handle_command(&mut self, command: Command) -> Event {
        match command {
            Command::RetryQuarantine(waiter) => {
                self.retry_waiters.retain(|waiter| !waiter.is_closed());
                self.retry_waiters.push(waiter);
                Event::RetryQuarantine
            }
            Command::Reindex => Event::Reindex,
            Command::PauseTrimming(reply) => {
                if let Some(cursor) = self.machine.get_cursor() {
                    _ = reply.send(TrimPause {
                        cursor: cursor.to_vec(),
                        _token: Arc::clone(&self.trim_token),
                    });
                }
                Event::InputChanged
            }
        }
    }

    /// Returns the time of the next step, and whether the machine has finished.
    fn run_step(&mut self, event: Event) -> Result<(Option<Instant>, bool)> {
        let input = self.collect_input()?;
        let output = self.machine.step(event, &input, &self.context.store)?;
        self.report.send_replace(self.machine.build_report(&input));
        for action in output.actions {
            match action {
                Action::Send(id, request) => {
                    let context = Arc::clone(&self.context);
                    let task = async move { (id, context.cluster.execute_request(request).await) };
                    self.abort_handles.insert(id, self.requests.spawn(task));
                }
                Action::Cancel(id) => {
                    self.abort_handles.remove(&id).iter().for_each(AbortHandle::abort)
                }
                // The lease's task reads the progress at each renewal, and needs no notification.
                Action::ShareProgress(progress) => {
                    self.context.lease.send_if_modified(|lease| {
                        if lease
                            .term
                            .zip(input.term)
                            .is_some_and(|(term, other)| term.is_same_term(&other))
                        {
                            match progress {
                                Some(progress) => {
                                    lease.progress.insert(self.index_name.clone(), progress)
                                }
                                None => lease.progress.remove(&self.index_name),
                            };
                        }
                        false
                    });
                }
                Action::FinishQuarantineRetry => {
                    self.retry_waiters.drain(..).for_each(|waiter| _ = waiter.send(()))
                }
            }
        }
        Ok((output.wake_time, output.is_finished))
    }

    fn collect_input(&mut self) -> Result<Input> {
        self.update_queue();
        let (context, queue) = (&*self.context, self.queue.as_ref());
        let registry = &context.view_registry;
        // Under one lock, so that no view of an abandoned history gets a later postmaster's time.
        let (latest_view, reconciled_view, served_view, is_connected, source_history) = registry
            .read_views(|views| {
                let served_view = queue
                    .and_then(|(_, table)| views.get_served_view(table))
                    .map(|it| Arc::clone(it.0));
                let (latest_view, reconciled_view) =
                    (views.get_latest_view().cloned(), views.get_reconciled_view().cloned());
                (
                    latest_view,
                    reconciled_view,
                    served_view,
                    views.is_connected(),
                    *registry.source_history.lock(),
                )
            });
        let declaration = match (queue, &reconciled_view) {
            (Some((spec, _)), _) => Declaration::Active(Arc::clone(spec)),
            (None, None) => Declaration::Unknown,
            (None, Some(view)) => {
                match context.find_search_index(view.get_metadata(), &self.index_name) {
                    None => Declaration::Dropped,
                    Some((definition, _))
                        if view.get_metadata().schema.find_queue(definition).is_none() =>
                    {
                        Declaration::Blocked
                    }
                    Some(_) => Declaration::Unknown,
                }
            }
        };
        let open_view = |view: Option<Arc<ReadView>>| match view.zip(queue) {
            Some((view, (spec, _))) => SearchIndexView::open(&context.store, view, spec.queue),
            None => Ok(None),
        };
        let checkpoint = context.store.get_auxiliary_view().read_checkpoint()?;
        let (latest_view, reconciled_view, served_view) =
            (open_view(latest_view)?, open_view(reconciled_view)?, open_view(served_view)?);
        let lease = context.lease.borrow();
        Ok(Input {
            now: Instant::now(),
            unix_time: UNIX_EPOCH.elapsed().unwrap_or_default(),
            declaration,
            owner: Arc::new(Owner::new(&checkpoint.source_id, &context.options)),
            checkpoint_lsn: checkpoint.lsn,
            is_connected,
            source_history,
            latest_view,
            reconciled_view,
            served_view,
            term: lease.term,
            is_lease_known: lease.status.as_ref().is_none_or(|status| status.epoch.is_some()),
            shared_progress: lease.progress.get(&self.index_name).cloned(),
            memory_bytes: self.memory_bytes,
            // Three quarters of the memory: a worker has two batches, and the body of a request.
            request_bytes: (self.memory_bytes / 4 / context.options.worker_count)
                .clamp(MIN_REQUEST_BYTES, MAX_REQUEST_BYTES),
            is_trim_paused: Arc::strong_count(&self.trim_token) > 1,
            is_stopping: context.shutdown_token.is_cancelled(),
        })
    }

    fn update_queue(&mut self) {
        let metadata = self.context.view_registry.get_metadata();
        if self.metadata.as_ref().is_some_and(|known| Arc::ptr_eq(known, &metadata)) {
            return;
        }
        self.queue = self.context.find_search_index(&metadata, &self.index_name).and_then(
            |(definition, options)| {
                let (definition_text, queue) =
                    (definition.text.clone(), metadata.schema.find_queue(definition)?);
                Some((
                    Arc::new(IndexSpec { definition_text, queue, options }),
                    definition.table.clone(),
                ))
            },
        );
        self.memory_bytes = self.context.compute_memory_per_index(&metadata);
        self.metadata = Some(metadata);
    }
}
