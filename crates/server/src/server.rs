//! The two listeners.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use outrigger_pg::diagnostic::Diagnostic;
use outrigger_store::ViewRegistry;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::bind_error::BindError;
use crate::descriptors::ListenerLimits;
use crate::limits::POSTGRES_CONNECTION_BYTES;
use crate::options::Options;
use crate::socket::Socket;
use crate::state::{ServerState, StatusSource};
use crate::tls::Tls;
use crate::workers::WorkerPool;
use crate::{http, wire};

/// The delay after a failed `accept`, for example when no descriptor is free.
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LocalAddrs {
    pub listen: SocketAddr,
    pub http: SocketAddr,
}

pub struct Server {
    options: Options,
    postgres_listener: TcpListener,
    http_listener: TcpListener,
    addresses: LocalAddrs,
    tls: Option<Tls>,
    limits: ListenerLimits,
    workers: WorkerPool,
}

impl Server {
    /// Opens both listeners. Clients that connect before [`Server::run`] wait in their backlogs.
    pub async fn bind(options: Options) -> Result<Server, BindError> {
        if options.password.is_empty() {
            return Err(BindError::EmptyPassword);
        }
        let tls = load_tls(&options)?;
        let limits = ListenerLimits::from_process_limit(options.max_connections)
            .map_err(BindError::OpenFiles)?;
        let (postgres_listener, listen_address) =
            bind_listener(&options, "listen", options.listen).await?;
        let (http_listener, http_address) = bind_listener(&options, "http", options.http).await?;
        let addresses = LocalAddrs { listen: listen_address, http: http_address };
        let workers = WorkerPool::start().map_err(BindError::Threads)?;
        Ok(Server { options, postgres_listener, http_listener, addresses, tls, limits, workers })
    }

    /// The errors that [`Server::bind`] would find in `options`. Opens no listener.
    pub fn check_options(options: &Options) -> Vec<Diagnostic> {
        let listeners = [("listen", options.listen), ("http", options.http)];
        let plaintext_errors = listeners
            .map(|(setting, address)| check_plaintext_policy(options, setting, address).err());
        let errors = plaintext_errors.into_iter().flatten().chain(load_tls(options).err());
        let diagnostic = |error: BindError| match error {
            BindError::Plaintext(diagnostic) => diagnostic,
            other => {
                Diagnostic::new(other.to_string(), "set `tls_cert` and `tls_key` to PEM files")
            }
        };
        errors.map(diagnostic).collect()
    }

    pub fn get_local_addrs(&self) -> LocalAddrs {
        self.addresses
    }

    /// Serves until `cancel`, then closes every connection. Nothing reads the store afterwards.
    pub async fn run(
        self,
        view_registry: Arc<ViewRegistry>,
        get_status: StatusSource,
        cancel: CancellationToken,
    ) {
        let Server { options, postgres_listener, http_listener, tls, limits, workers, .. } = self;
        // This also bounds the memory of connections that are not admitted yet.
        let max_sockets = limits.max_sockets.min(options.memory / POSTGRES_CONNECTION_BYTES);
        let server_state = Arc::new(ServerState::new(
            options,
            limits.max_connections,
            tls,
            view_registry,
            get_status,
        ));
        let router = http::build_router(server_state.clone());
        let postgres = accept_connections(postgres_listener, max_sockets, &workers, || {
            let (server_state, cancel) = (server_state.clone(), cancel.child_token());
            move |socket| wire::serve_connection(socket, server_state, cancel)
        });
        let http = accept_connections(http_listener, max_sockets, &workers, || {
            let (server_state, router, cancel) =
                (server_state.clone(), router.clone(), cancel.child_token());
            move |socket| http::serve_connection(socket, server_state, router, cancel)
        });
        cancel.run_until_cancelled(async { tokio::join!(postgres, http) }).await;
        workers.shut_down().await;
    }
}

fn load_tls(options: &Options) -> Result<Option<Tls>, BindError> {
    options.tls.as_ref().map(Tls::load_files).transpose()
}

fn check_plaintext_policy(
    options: &Options,
    setting: &str,
    address: SocketAddr,
) -> Result<(), BindError> {
    let is_loopback = address.ip().to_canonical().is_loopback();
    if is_loopback || options.tls.is_some() || options.allow_plaintext {
        return Ok(());
    }
    Err(BindError::Plaintext(Diagnostic::new(
        format!("`{setting}` is {address}, beyond loopback, where rows would travel in the clear"),
        "set `tls_cert` and `tls_key`, or accept that with `allow_plaintext`",
    )))
}

async fn bind_listener(
    options: &Options,
    setting: &'static str,
    address: SocketAddr,
) -> Result<(TcpListener, SocketAddr), BindError> {
    check_plaintext_policy(options, setting, address)?;
    let listen_error = |cause| BindError::Listen { setting, address, cause };
    let listener = TcpListener::bind(address).await.map_err(listen_error)?;
    let bound_address = listener.local_addr().map_err(listen_error)?;
    Ok((listener, bound_address))
}

/// Runs each connection on a worker. While `max_sockets` are open, new ones wait in the backlog.
async fn accept_connections<Serve, Serving>(
    listener: TcpListener,
    max_sockets: usize,
    workers: &WorkerPool,
    create_handler: impl Fn() -> Serve,
) where
    Serve: FnOnce(Socket) -> Serving + Send + 'static,
    Serving: Future<Output = ()> + Send,
{
    let socket_semaphore = Arc::new(Semaphore::new(max_sockets.min(Semaphore::MAX_PERMITS)));
    let mut is_failing = false;
    while let Ok(socket_permit) = socket_semaphore.clone().acquire_owned().await {
        match listener.accept().await.and_then(|(tcp, _)| tcp.into_std()) {
            Ok(tcp) => {
                is_failing = false;
                let handler = create_handler();
                workers.spawn_task(async move {
                    if let Ok(socket) = Socket::new(tcp) {
                        handler(socket).await;
                    }
                    drop(socket_permit);
                });
            }
            Err(error) => {
                if !std::mem::replace(&mut is_failing, true) {
                    tracing::warn!(%error, "cannot accept a client");
                }
                tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::SeqCst;

    use outrigger_value::budget::{Quota, charge_bytes};
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpStream;

    use super::*;
    use crate::panics::is_panic_isolated;
    use crate::scan_threads::ScanThreads;

    struct PanicFixture {
        memory_quota: Arc<Quota>,
        scan_threads: ScanThreads,
        isolated_panic_count: AtomicUsize,
    }

    /// Echoes one byte. `c` panics on the connection's thread, and `s` on a scan thread.
    async fn echo_or_panic(mut socket: Socket, fixture: Arc<PanicFixture>) {
        let _reservation = fixture.memory_quota.reserve(1).unwrap();
        let (command, step_fixture) = (socket.read_u8().await.unwrap(), fixture.clone());
        let panic_on = move |trigger| {
            if command == trigger {
                step_fixture.isolated_panic_count.fetch_add(is_panic_isolated().into(), SeqCst);
                panic!("the test requested a panic");
            }
        };
        panic_on(b'c');
        let step = move || charge_bytes(1 << 20).map(|()| panic_on(b's'));
        fixture.scan_threads.run_step(&fixture.memory_quota, step).await.unwrap().unwrap();
        socket.write_u8(command).await.unwrap();
    }

    #[tokio::test]
    async fn panic_closes_one_connection_and_releases_what_it_held() {
        let fixture = Arc::new(PanicFixture {
            memory_quota: Quota::new(1 << 20),
            scan_threads: ScanThreads::new(1),
            isolated_panic_count: AtomicUsize::new(0),
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, workers) = (listener.local_addr().unwrap(), WorkerPool::start().unwrap());
        // With one socket and one scan thread, a leaked permit would block the next client.
        let server = accept_connections(listener, 1, &workers, || {
            let fixture = fixture.clone();
            move |socket| echo_or_panic(socket, fixture)
        });
        let clients = async {
            for (command, expected_reply) in [(b'c', ""), (b'e', "e"), (b's', ""), (b'e', "e")] {
                let (mut client, mut reply) =
                    (TcpStream::connect(address).await.unwrap(), String::new());
                client.write_u8(command).await.unwrap();
                client.read_to_string(&mut reply).await.unwrap();
                assert_eq!(reply, expected_reply);
            }
        };
        tokio::select! {
            () = server => panic!("the listener stopped"),
            () = clients => workers.shut_down().await,
        }
        assert_eq!(fixture.memory_quota.get_used_amount(), 0);
        assert_eq!(fixture.isolated_panic_count.load(SeqCst), 2);
        assert!(!is_panic_isolated(), "a panic outside a connection must abort the process");
    }
}
