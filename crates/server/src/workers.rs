//! The threads that run connections: one for each core, each with its own runtime.
//!
//! A connection stays on its thread, so a lookup wakes no other thread. The follower's tasks use
//! another runtime, so they never queue behind lookups.

use std::io;
use std::sync::Arc;
use std::thread;

use tokio::runtime::{Builder, Handle};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use crate::panics::catch_task_panic;

/// Parsing and planning recurse, within the limits that the SQL parser sets.
const STACK_BYTES: usize = 16 << 20;

pub struct WorkerPool {
    /// Each task holds a clone of its thread's handle, so the count of clones is the load.
    handles: Vec<Arc<Handle>>,
    tasks: TaskTracker,
    threads: Vec<thread::JoinHandle<()>>,
    stop_guard: DropGuard,
}

pub fn get_core_count() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

impl WorkerPool {
    pub fn start() -> io::Result<WorkerPool> {
        let stop_token = CancellationToken::new();
        let (mut handles, mut threads) = (Vec::new(), Vec::new());
        let guard = stop_token.clone().drop_guard();
        for _ in 0..get_core_count() {
            let (thread_stop_token, (sender, receiver)) =
                (stop_token.clone(), std::sync::mpsc::channel());
            let thread = thread::Builder::new().name("lookup".into()).stack_size(STACK_BYTES);
            threads.push(thread.spawn(move || {
                let mut builder = Builder::new_current_thread();
                builder.enable_all().thread_name("scan").thread_stack_size(STACK_BYTES);
                // A step that has yielded keeps its thread, so at a limit, the step that holds the
                // scan thread permit could wait for a thread forever. Admission bounds the count.
                builder.max_blocking_threads(u16::MAX.into());
                match builder.build() {
                    Ok(runtime) => {
                        let _ = sender.send(Ok(runtime.handle().clone()));
                        runtime.block_on(thread_stop_token.cancelled());
                    }
                    Err(error) => drop(sender.send(Err(error))),
                }
            })?);
            handles.push(Arc::new(receiver.recv().map_err(io::Error::other)??));
        }
        Ok(WorkerPool { handles, tasks: TaskTracker::new(), threads, stop_guard: guard })
    }

    /// Runs `task` on the thread that has the fewest tasks. A panic in it ends only that task.
    pub fn spawn_task(&self, task: impl Future<Output = ()> + Send + 'static) {
        let least_loaded_handle =
            self.handles.iter().min_by_key(|handle| Arc::strong_count(handle));
        let handle = least_loaded_handle.expect("the pool has at least one thread");
        let load_guard = handle.clone();
        let tracked_task = async move {
            catch_task_panic(task).await;
            drop(load_guard);
        };
        self.tasks.spawn_on(tracked_task, handle);
    }

    /// Returns once every task and thread has ended, so that nothing reads the store any more.
    pub async fn shut_down(self) {
        self.tasks.close();
        self.tasks.wait().await;
        drop(self.stop_guard);
        let join = || self.threads.into_iter().for_each(|thread| drop(thread.join()));
        let _ = tokio::task::spawn_blocking(join).await;
    }
}
