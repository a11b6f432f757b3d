//! The runtime of the replication connection, and the choice of the thread that drives it.
//!
//! While the change rate is low, the writer drives it whenever it waits, so a change is read and applied
//! with no second thread to wake. At all other times a dedicated thread does, and reads ahead
//! while the writer works.

use std::sync::Arc;
use std::{io, thread};

use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, PartialEq)]
pub enum RuntimeDriver {
    DedicatedThread,
    Writer,
}

/// The last clone must be dropped outside any async task.
#[derive(Clone)]
pub struct ReplicationRuntime {
    runtime: Arc<Runtime>,
    driver: watch::Sender<RuntimeDriver>,
}

impl ReplicationRuntime {
    pub fn start() -> io::Result<ReplicationRuntime> {
        let runtime = Arc::new(Builder::new_current_thread().enable_all().build()?);
        let (driver, mut driver_receiver) = watch::channel(RuntimeDriver::DedicatedThread);
        let replication_runtime = ReplicationRuntime { runtime: Arc::clone(&runtime), driver };
        thread::Builder::new().name("replication".into()).spawn(move || {
            // `Handle::block_on` only waits, so the writer's thread drives the sockets and tasks.
            while runtime
                .block_on(driver_receiver.wait_for(|&it| it == RuntimeDriver::Writer))
                .is_ok()
                && runtime
                    .handle()
                    .block_on(driver_receiver.wait_for(|&it| it != RuntimeDriver::Writer))
                    .is_ok()
            {}
        })?;
        Ok(replication_runtime)
    }

    /// Sockets that the task opens belong to this runtime.
    pub fn spawn_task<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.runtime.spawn(task))
    }

    /// Blocks the thread, and meanwhile drives the runtime unless another thread does.
    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.runtime.block_on(future)
    }

    /// `select_driver` runs under a lock, so a later choice is never undone by an earlier one.
    pub fn set_driver(&self, select_driver: impl FnOnce() -> RuntimeDriver) {
        self.driver.send_if_modified(|driver| {
            let new_driver = select_driver();
            std::mem::replace(driver, new_driver) != new_driver
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_move_to_the_waiting_thread_and_back() {
        let replication_runtime = ReplicationRuntime::start().unwrap();
        let is_on_current_thread = || {
            let task = replication_runtime.spawn_task(async { thread::current().id() });
            replication_runtime.block_on(task).unwrap() == thread::current().id()
        };
        for _ in 0..100 {
            replication_runtime.set_driver(|| RuntimeDriver::Writer);
            while !is_on_current_thread() {}

            replication_runtime.set_driver(|| RuntimeDriver::DedicatedThread);
            let (sender, thread_receiver) = std::sync::mpsc::channel();
            let _task = replication_runtime
                .spawn_task(async move { sender.send(thread::current()).unwrap() });
            assert_eq!(thread_receiver.recv().unwrap().name(), Some("replication"));
        }
    }
}
