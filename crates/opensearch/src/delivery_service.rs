//! Runs the lease's task, and a `Driver` for each search index that is declared or has stored state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use outrigger_index::metadata::Metadata;
use outrigger_store::{Store, ViewRegistry};
use tokio::sync::watch;
use tokio::task::{JoinSet, block_in_place};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::delivery_context::DeliveryContext;
use crate::delivery_state::DeliveryState;
use crate::driver::{Driver, DriverHandle};
use crate::error::Result;
use crate::handle::Handle;
use crate::lease;
use crate::options::Options;

/// Every commit publishes a view, and few of them have new metadata.
const METADATA_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long requests in flight may take at shutdown. Their items are sent again after a restart.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct DeliveryService {
    context: Arc<DeliveryContext>,
    /// By index name.
    drivers: watch::Sender<BTreeMap<String, DriverHandle>>,
}

/// Each task returns its index's name.
type DriverTasks = JoinSet<Result<String>>;

impl DeliveryService {
    pub fn new(options: Options, store: Store, view_registry: Arc<ViewRegistry>) -> Result<Self> {
        let context = Arc::new(DeliveryContext::new(options, store, view_registry)?);
        Ok(DeliveryService { context, drivers: watch::Sender::default() })
    }

    pub fn get_handle(&self) -> Handle {
        Handle::new(Arc::clone(&self.context), self.drivers.subscribe())
    }

    /// Delivers until `cancel_token` is cancelled, then finishes the requests in flight and
    /// releases the lease. It needs a multi-threaded runtime.
    pub async fn run(self, cancel_token: CancellationToken) -> Result<()> {
        let (mut tasks, release_token) = (DriverTasks::new(), CancellationToken::new());
        let delivery = async {
            let _release_guard = release_token.drop_guard_ref();
            let result = cancel_token.run_until_cancelled(self.run_drivers(&mut tasks)).await;
            self.context.shutdown_token.cancel();
            _ = timeout(SHUTDOWN_TIMEOUT, async { while tasks.join_next().await.is_some() {} })
                .await;
            tasks.shutdown().await;
            result.transpose().map(drop)
        };
        let lease_task = async {
            let _cancel_guard = cancel_token.drop_guard_ref();
            lease::run(Arc::clone(&self.context), release_token.clone()).await
        };
        let (delivery_result, lease_result) = tokio::join!(delivery, lease_task);
        lease_result.and(delivery_result)
    }

    async fn run_drivers(&self, tasks: &mut DriverTasks) -> Result<!> {
        let (registry, mut known_metadata) = (&self.context.view_registry, None::<Arc<Metadata>>);
        for name in block_in_place(|| DeliveryState::list_index_names(&self.context.store))? {
            self.start_driver(&name, tasks);
        }
        loop {
            let (view_change, metadata) = (registry.wait_for_change(), registry.get_metadata());
            // A driver needs the checkpoint, which a new store lacks until its first view.
            let has_view = registry.read_views(|views| views.get_latest_view().is_some());
            if has_view
                && known_metadata.as_ref().is_none_or(|known| !Arc::ptr_eq(known, &metadata))
            {
                let definitions = metadata.schema.iter_definitions();
                for definition in
                    definitions.filter(|it| self.context.get_search_options(it).is_some())
                {
                    self.start_driver(&definition.name, tasks);
                }
                known_metadata = Some(metadata);
            }
            tokio::select! {
                _ = async { tokio::join!(sleep(METADATA_POLL_INTERVAL), view_change) } => {}
                Some(result) = tasks.join_next() => {
                    let name = result.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))?;
                    self.drivers.send_modify(|drivers| _ = drivers.remove(&name));
                    // The dropped index may have been declared again.
                    known_metadata = None;
                }
            }
        }
    }

    fn start_driver(&self, index_name: &str, tasks: &mut DriverTasks) {
        if !self.drivers.borrow().contains_key(index_name) {
            let name = index_name.to_owned();
            let (driver, handle) = Driver::new(Arc::clone(&self.context), name.clone());
            self.drivers.send_modify(|drivers| _ = drivers.insert(name.clone(), handle));
            tasks.spawn(async { driver.run().await.map(|()| name) });
        }
    }
}
