//! Reports the service's state to systemd, by the protocol of sd_notify(3).

use std::ffi::OsStr;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

const SOCKET_VARIABLE: &str = "NOTIFY_SOCKET";

pub fn has_notify_socket() -> bool {
    std::env::var_os(SOCKET_VARIABLE).is_some_and(|name| !name.is_empty())
}

/// Sends an assignment such as `READY=1`. Does nothing unless `NOTIFY_SOCKET` is set.
pub fn send_notification(assignment: &str) {
    let Some(name) = std::env::var_os(SOCKET_VARIABLE).filter(|name| !name.is_empty()) else {
        return;
    };
    // A line break would start another assignment.
    if let Err(error) = send_datagram(&name, &format!("{}\n", assignment.replace('\n', " "))) {
        tracing::warn!("cannot notify systemd at {}: {error}", name.display());
    }
}

/// `name` is a path, or `@` and a name in the abstract namespace.
fn send_datagram(name: &OsStr, message: &str) -> io::Result<usize> {
    let address = match name.as_bytes().strip_prefix(b"@") {
        Some(abstract_name) => SocketAddr::from_abstract_name(abstract_name)?,
        None => SocketAddr::from_pathname(name)?,
    };
    let socket = UnixDatagram::unbound()?;
    // A receiver whose queue is full must not block the follower's main task for long.
    socket.set_write_timeout(Some(std::time::Duration::from_secs(1)))?;
    socket.send_to_addr(message.as_bytes(), &address)
}
