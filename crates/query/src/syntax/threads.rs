//! Bounds the number of threads that ever call `pg_query`.
//!
//! Its first call on each thread creates a pthread key that is never deleted, and a process has
//! only 1,024 keys. Thread pools replace their idle threads, so they would eventually use all of
//! them. Therefore only the first [`MAX_CALLING_THREADS`] threads call it directly. Later threads
//! send their calls to one parser thread, which never exits.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError, mpsc};

use outrigger_pg::{ClientError, SqlState};

use crate::error::{Result, convert_parser_error};

/// Half of the keys remain for other libraries. macOS has 512 in all, and musl has 128.
const MAX_CALLING_THREADS: usize = if cfg!(target_env = "gnu") { 512 } else { 64 };

type Job = Box<dyn FnOnce() + Send>;

/// Returns `function(text)`, where `function` calls `pg_query`.
pub fn call_pg_query<T: Send + 'static>(
    text: &str,
    function: impl FnOnce(&str) -> pg_query::Result<T> + Send + 'static,
) -> Result<T> {
    static THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);
    thread_local! {
        static CAN_CALL: bool = THREAD_COUNT.fetch_add(1, Ordering::Relaxed) < MAX_CALLING_THREADS;
    }
    if CAN_CALL.with(|can_call| *can_call) {
        return function(text).map_err(convert_parser_error);
    }
    let (text, (sender, receiver)) = (text.to_owned(), mpsc::sync_channel(1));
    let job = move || _ = sender.send(catch_unwind(AssertUnwindSafe(|| function(&text))));
    get_job_sender()?.send(Box::new(job)).map_err(make_thread_error)?;
    let result = receiver.recv().map_err(make_thread_error)?;
    result.unwrap_or_else(|panic| resume_unwind(panic)).map_err(convert_parser_error)
}

/// Starts the parser thread, unless it is running.
fn get_job_sender() -> Result<mpsc::Sender<Job>> {
    static JOB_SENDER: Mutex<Option<mpsc::Sender<Job>>> = Mutex::new(None);
    let mut job_sender = JOB_SENDER.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(sender) = &*job_sender {
        return Ok(sender.clone());
    }
    let (sender, receiver) = mpsc::channel::<Job>();
    let run_jobs = move || receiver.into_iter().for_each(|job| job());
    std::thread::Builder::new().name("parser".into()).spawn(run_jobs).map_err(make_thread_error)?;
    Ok(job_sender.insert(sender).clone())
}

fn make_thread_error(cause: impl std::fmt::Display) -> ClientError {
    ClientError::new(SqlState::INTERNAL_ERROR, format!("the parser thread is unavailable: {cause}"))
}
