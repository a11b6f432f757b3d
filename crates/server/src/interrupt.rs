//! Cancel requests. As in Postgres, a request for an idle session has no effect.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Stops the statement that one session is running.
#[derive(Default)]
pub struct Interrupt {
    is_raised: AtomicBool,
    notify: Notify,
}

impl Interrupt {
    pub fn is_raised(&self) -> bool {
        self.is_raised.load(SeqCst)
    }

    pub fn clear(&self) {
        if self.is_raised.load(SeqCst) {
            self.is_raised.store(false, SeqCst);
        }
    }

    pub async fn wait_until_raised(&self) {
        loop {
            let notified = self.notify.notified();
            if self.is_raised.load(SeqCst) {
                return;
            }
            notified.await;
        }
    }
}

/// The key that a client sends on another connection to interrupt its session.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CancelKey {
    pub process_id: i32,
    pub secret: [u8; 4],
}

impl CancelKey {
    pub fn generate_random() -> CancelKey {
        CancelKey { process_id: rand::random_range(1..i32::MAX), secret: rand::random() }
    }
}

#[derive(Default)]
pub struct InterruptRegistry(Mutex<HashMap<CancelKey, Weak<Interrupt>>>);

impl InterruptRegistry {
    /// `key` is valid until `interrupt` is dropped.
    pub fn register_interrupt(&self, key: CancelKey, interrupt: &Arc<Interrupt>) {
        let mut sessions = self.0.lock();
        if sessions.len() == sessions.capacity() {
            sessions.retain(|_, interrupt| interrupt.strong_count() > 0);
        }
        sessions.insert(key, Arc::downgrade(interrupt));
    }

    pub fn raise_interrupt(&self, key: CancelKey) {
        if let Some(interrupt) = self.0.lock().get(&key).and_then(Weak::upgrade) {
            interrupt.is_raised.store(true, SeqCst);
            interrupt.notify.notify_waiters();
        }
    }
}
