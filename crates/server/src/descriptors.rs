//! The clients' share of the process's file descriptors.
//!
//! Clients must never take the descriptors that the store or a connection to the source needs, so a
//! low `RLIMIT_NOFILE` lowers `max_connections`.

use nix::sys::resource::{Resource, getrlimit};
use outrigger_pg::diagnostic::Diagnostic;

use crate::workers::get_core_count;

/// Sockets beyond `max_connections`, for cancel requests, health checks and refusals with 53300.
const SPARE_SOCKET_COUNT: usize = 256;
/// For the source, OpenSearch, the control socket, the listeners and files that are read briefly.
const RESERVED_DESCRIPTOR_COUNT: usize = 96;
/// For the runtime of each worker thread.
const DESCRIPTORS_PER_CORE: usize = 4;
const LISTENER_COUNT: usize = 2;
const MIN_SOCKET_COUNT: usize = 8;

pub const OPEN_FILES_REMEDY: &str =
    "raise the limit on open files (ulimit -n, or LimitNOFILE under systemd)";

/// The limits of each listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListenerLimits {
    pub max_connections: usize,
    /// Also counts the sockets of clients that have not logged in.
    pub max_sockets: usize,
}

impl ListenerLimits {
    /// Fits `max_connections` into this process's soft `RLIMIT_NOFILE`.
    pub fn from_process_limit(max_connections: usize) -> Result<ListenerLimits, Diagnostic> {
        let open_file_limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let limits = ListenerLimits::from_open_file_limit(
            max_connections,
            open_file_limit,
            get_core_count(),
        );
        if limits.max_sockets < MIN_SOCKET_COUNT {
            let reason =
                format!("the limit of {open_file_limit} open files leaves none for clients");
            return Err(Diagnostic::new(reason, OPEN_FILES_REMEDY));
        }
        if limits.max_connections < max_connections {
            tracing::warn!(
                "the limit of {open_file_limit} open files lowers max_connections from \
                 {max_connections} to {}; to avoid this, {OPEN_FILES_REMEDY}",
                limits.max_connections
            );
        }
        Ok(limits)
    }

    fn from_open_file_limit(
        max_connections: usize,
        open_file_limit: u64,
        core_count: usize,
    ) -> ListenerLimits {
        let store_budget = outrigger_store::get_descriptor_budget(open_file_limit);
        let available_count = usize::try_from(open_file_limit.saturating_sub(store_budget))
            .unwrap_or(usize::MAX)
            .saturating_sub(RESERVED_DESCRIPTOR_COUNT + DESCRIPTORS_PER_CORE * core_count);
        let max_sockets = (available_count / LISTENER_COUNT)
            .min(max_connections.saturating_add(SPARE_SOCKET_COUNT));
        let spare_count = SPARE_SOCKET_COUNT.min(max_sockets / 4);
        ListenerLimits {
            max_connections: max_connections.min(max_sockets - spare_count),
            max_sockets,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_low_open_file_limit_lowers_max_connections() {
        for (open_file_limit, max_connections, max_sockets) in
            [(u64::MAX, 1024, 1280), (4096, 1024, 1280), (1024, 249, 332), (100, 0, 0)]
        {
            let expected = ListenerLimits { max_connections, max_sockets };
            assert_eq!(ListenerLimits::from_open_file_limit(1024, open_file_limit, 2), expected);
        }
    }
}
