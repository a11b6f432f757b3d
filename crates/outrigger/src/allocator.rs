//! Configures mimalloc to return freed memory to the OS promptly, so that the process stays within
//! the `memory` setting.

use std::ffi::c_long;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// From this `memory` setting on, huge pages and the longer purge delay are used. They save page
/// faults, and cost about 60 MB.
const HIGH_MEMORY_THRESHOLD_BYTES: usize = 256 << 20;

/// mimalloc's default purge delay of one second keeps the memory of many batches resident.
const HIGH_MEMORY_PURGE_DELAY_MS: c_long = 200;
const LOW_MEMORY_PURGE_DELAY_MS: c_long = 10;

pub fn configure_allocator(memory_bytes: usize) {
    let is_high_memory = memory_bytes >= HIGH_MEMORY_THRESHOLD_BYTES;
    let purge_delay_ms =
        if is_high_memory { HIGH_MEMORY_PURGE_DELAY_MS } else { LOW_MEMORY_PURGE_DELAY_MS };
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, purge_delay_ms);
    #[cfg(target_os = "linux")]
    if !is_high_memory && let Err(error) = nix::sys::prctl::set_thp_disable(true) {
        tracing::warn!("cannot turn huge pages off: {error}");
    }
}

/// Forces a periodic purge. mimalloc checks for expired purge delays only while memory is being
/// freed, so it would keep the memory of the last burst of work.
pub async fn return_freed_memory() -> ! {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        mimalloc::collect(true);
    }
}
