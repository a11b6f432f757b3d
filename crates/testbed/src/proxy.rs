//! A TCP proxy that injects network faults.

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use crate::port::Port;
use crate::wait::wait_until;

const COPY_DATA: u8 = b'd';

/// Forwards connections from one loopback port to another, on the caller's runtime.
pub struct Proxy {
    port: Port,
    state: watch::Sender<ProxyState>,
    task: JoinHandle<()>,
}

#[derive(Clone, Copy, Default)]
struct ProxyState {
    target_port: u16,
    is_stalled: bool,
    /// The bytes that the server may still send before the proxy stalls.
    bytes_until_stall: Option<usize>,
    is_refusing: bool,
    /// Incrementing this closes every open connection.
    disconnect_count: u64,
    /// Incrementing this closes only the client socket of every open connection.
    client_disconnect_count: u64,
    injected_bytes: Option<&'static [u8]>,
}

impl ProxyState {
    /// Subtracts `bytes` from `bytes_until_stall`. Returns whether that started a stall.
    fn record_bytes(&mut self, bytes: usize) -> bool {
        let Some(remaining_bytes) = self.bytes_until_stall else { return false };
        self.bytes_until_stall = remaining_bytes.checked_sub(bytes);
        self.is_stalled |= self.bytes_until_stall.is_none();
        self.bytes_until_stall.is_none()
    }
}

impl Proxy {
    pub async fn start(target_port: u16) -> Proxy {
        let port = Port::reserve();
        let listener = TcpListener::bind(port.get_address()).await.expect("the reserved port");
        let state = watch::Sender::new(ProxyState { target_port, ..ProxyState::default() });
        let task_state = state.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(forward_connection(client, task_state.clone()));
            }
        });
        Proxy { port, state, task }
    }

    pub fn get_port(&self) -> u16 {
        self.port.get_number()
    }

    /// Stops forwarding without closing any socket, also on new connections, until
    /// [`Proxy::resume_traffic`].
    pub fn stall_traffic(&self) {
        self.state.send_modify(|state| state.is_stalled = true);
    }

    /// Stalls once the server has sent about `bytes` more bytes, for example in the middle of a
    /// load or a transaction.
    pub fn stall_after_bytes(&self, bytes: usize) {
        self.state.send_modify(|state| state.bytes_until_stall = Some(bytes));
    }

    pub async fn wait_until_stalled(&self) {
        wait_until("the proxy to stall", async || self.state.borrow().is_stalled).await;
    }

    /// Closes the open connections. New ones are still accepted.
    pub fn close_connections(&self) {
        self.state.send_modify(|state| state.disconnect_count += 1);
    }

    /// Closes the client sockets and keeps the server sockets open, as when a firewall drops a
    /// connection's state.
    pub fn close_client_sockets(&self) {
        self.state.send_modify(|state| state.client_disconnect_count += 1);
    }

    /// Sends `bytes` to the client before the next message of an idle replication stream.
    pub fn inject_bytes(&self, bytes: Vec<u8>) {
        self.state.send_modify(|state| state.injected_bytes = Some(bytes.leak()));
    }

    /// Closes the open connections, and each new one until [`Proxy::resume_traffic`].
    pub fn refuse_connections(&self) {
        self.state.send_modify(|state| state.is_refusing = true);
    }

    pub fn resume_traffic(&self) {
        self.state.send_modify(|state| (state.is_stalled, state.is_refusing) = (false, false));
    }

    /// Forwards new connections to `target_port`, as after a DNS change.
    pub fn set_target_port(&self, target_port: u16) {
        self.state.send_modify(|state| state.target_port = target_port);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn forward_connection(client: TcpStream, state: watch::Sender<ProxyState>) {
    let mut state_receiver = state.subscribe();
    let initial_state = *state_receiver.borrow();
    let mut server = None;
    let mut copy_future =
        Box::pin(copy_bidirectional(client, &mut server, initial_state.target_port, &state));
    loop {
        let current_state = *state_receiver.borrow_and_update();
        if current_state.is_refusing
            || current_state.disconnect_count != initial_state.disconnect_count
        {
            return;
        }
        if current_state.client_disconnect_count != initial_state.client_disconnect_count {
            drop(copy_future);
            return std::future::pending().await;
        }
        tokio::select! {
            biased;
            _ = state_receiver.changed() => {}
            _ = &mut copy_future, if !current_state.is_stalled => return,
        }
    }
}

/// Connects to `target_port`, and copies in both directions until the server closes its socket.
async fn copy_bidirectional(
    mut client: TcpStream,
    server: &mut Option<TcpStream>,
    target_port: u16,
    state: &watch::Sender<ProxyState>,
) -> io::Result<()> {
    let server = server.insert(TcpStream::connect(("127.0.0.1", target_port)).await?);
    server.set_nodelay(true)?;
    client.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let upstream = async {
        io::copy(&mut from_client, &mut to_server).await?;
        to_server.shutdown().await?;
        std::future::pending().await
    };
    let downstream = async {
        let mut buffer = [0; 8192];
        while let length @ 1.. = from_server.read(&mut buffer).await? {
            let injected_bytes = state.borrow().injected_bytes;
            if let (Some(bytes), COPY_DATA) = (injected_bytes, buffer[0]) {
                state.send_modify(|state| state.injected_bytes = None);
                to_client.write_all(bytes).await?;
            }
            to_client.write_all(&buffer[..length]).await?;
            if state.send_if_modified(|state| state.record_bytes(length)) {
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    };
    tokio::select! {
        result = upstream => result,
        result = downstream => result,
    }
}
