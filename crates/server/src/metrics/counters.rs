//! The counters that the front ends increment.

use outrigger_pg::{ClientError, ErrorReason};
use prometheus_client::metrics::counter::Counter;

use super::families::{CounterFamily, build_labels};

pub struct Counters {
    pub(super) refusals: CounterFamily,
    pub failed_logins: Counter,
}

impl Counters {
    pub fn new() -> Self {
        let refusals = CounterFamily::default();
        // A series that appears only with its first event gives `rate` nothing to compare with.
        for reason in ErrorReason::ALL {
            drop(refusals.get_or_create(&build_labels("reason", reason.as_str())));
        }
        Counters { refusals, failed_logins: Counter::default() }
    }

    pub fn record_refusal(&self, error: &ClientError) {
        self.refusals.get_or_create(&build_labels("reason", error.reason.as_str())).inc();
    }
}
