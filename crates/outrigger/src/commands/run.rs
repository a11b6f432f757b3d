//! `outrigger run`: starts the store, the follower and the listeners, and stops them together.

mod progress;
mod signals;
mod systemd;

use std::mem::ManuallyDrop;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;

use anyhow::bail;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use outrigger_follower::{Follower, Options};
use outrigger_opensearch::DeliveryService;
use outrigger_server::{BindError, Server};
use outrigger_store::Store;
use tokio::sync::SetOnce;
use tokio_util::sync::CancellationToken;

use self::signals::Signals;
use crate::control::{ControlState, Endpoint, Listener, ServiceHandles};
use crate::data_dir::{DataDir, DataDirLock};
use crate::exit::{ExitStatus, convert_delivery_error, new_usage_error};
use crate::report::ProcessInfo;
use crate::settings::Settings;
use crate::{allocator, indexes_file, logging, store_recovery};

/// Follow the source, keep the indexes and answer lookups
#[derive(clap::Args)]
#[command(after_help = "\
It creates its own publication and slot. SIGHUP rereads the indexes file.
SIGTERM and Ctrl-C stop it after the current batch; the slot then holds WAL
until the next run, or `outrigger teardown`.

Lookups need the password in OUTRIGGER_PASSWORD or outrigger.toml. Without one,
it is generated into the file `password` of the data directory.

Examples:
  outrigger run --source postgres://app@db/shop --indexes indexes.sql
  outrigger run --config /etc/outrigger/outrigger.toml --log-format json")]
pub struct Run {}

impl Run {
    pub async fn execute(self, settings: &Settings) -> anyhow::Result<ExitStatus> {
        logging::abort_on_panic();
        let signals = Signals::install_handlers()?;
        raise_open_file_limit();

        let directory = DataDir::new(settings);
        let name = directory.resolve_follower_name(settings)?;
        let options = settings.build_follower_options(&name)?;
        allocator::configure_allocator(options.memory);
        let delivery = settings.build_delivery_options(&name, &options.source)?;
        // Hold the lock until the process exits, so that it outlives every task that uses the
        // store.
        let lock = ManuallyDrop::new(directory.acquire_lock()?);
        directory.finish_removal(&lock)?;
        let (server, control) = bind_listeners(settings, &directory, &lock, &options).await?;
        let socket = Listener::bind(&directory, &lock)?;
        directory.save_instance(&lock, &options.instance)?;
        directory.save_follower_record(&lock, &name, &options.source)?;

        let stop_token = CancellationToken::new();
        let services_future =
            run_services(&directory, options, delivery, server, &control, &stop_token);
        let supervisor_future =
            store_recovery::supervise_store(services_future, &directory, &control, &stop_token);
        tokio::select! {
            result = supervisor_future => result?,
            never = socket.accept_connections(control.clone()) => never,
            never = signals.handle_signals(&control, &stop_token) => never,
            never = allocator::return_freed_memory() => never,
            never = progress::report_progress(&control) => never,
        }
        tracing::info!("stopped; the slot {} holds WAL until the next run", control.slot_name);
        Ok(ExitStatus::Success)
    }
}

/// Binds the lookup listeners. This runs first, so that a port conflict is reported before anything
/// is created on the source.
async fn bind_listeners(
    settings: &Settings,
    directory: &DataDir,
    lock: &DataDirLock,
    follower_options: &Options,
) -> anyhow::Result<(Server, Arc<ControlState>)> {
    let options =
        settings.build_server_options(directory.get_or_create_password(lock, settings)?)?;
    let scheme = if options.tls.is_some() { "https" } else { "http" };
    let password = options.password.clone();
    let server = Server::bind(options).await.map_err(|error| match error {
        BindError::Listen { .. } | BindError::Threads(_) | BindError::OpenFiles(_) => error.into(),
        _ => new_usage_error(error),
    })?;
    let addresses = server.get_local_addrs();
    let process = ProcessInfo {
        pid: std::process::id(),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        uptime_seconds: 0.0,
        listen: addresses.listen,
        http: addresses.http,
        max_staleness_seconds: settings
            .max_staleness
            .0
            .map(|max_staleness| max_staleness.as_secs_f64()),
    };
    tracing::info!(
        "outrigger {} listens on {} (Postgres) and {} ({})",
        process.version,
        process.listen,
        process.http,
        scheme.to_uppercase()
    );
    if settings.password.is_none() {
        tracing::info!(
            "the password for lookups is in {}",
            directory.get_password_path().display()
        );
    }
    let control = ControlState {
        start_time: Instant::now(),
        process,
        endpoint: Endpoint {
            url: format!("{scheme}://{}", to_local_address(addresses.http)),
            password,
        },
        slot_name: follower_options.slot.clone(),
        service_handles: SetOnce::new(),
        store_diagnostic: Default::default(),
    };
    Ok((server, Arc::new(control)))
}

/// Runs the follower, the server and delivery until all have exited. When one exits, the others are
/// cancelled.
async fn run_services(
    directory: &DataDir,
    options: Options,
    delivery: Option<outrigger_opensearch::Options>,
    server: Server,
    control: &ControlState,
    stop_token: &CancellationToken,
) -> anyhow::Result<()> {
    let (path, memory) = (directory.get_store_path(), options.memory);
    let store =
        tokio::task::spawn_blocking(move || Store::open_or_discard(&path, memory)).await??;
    let unused_table_warnings = indexes_file::describe_unused_tables(&options);
    let follower = Follower::new(options, store.clone())?;
    unused_table_warnings.iter().for_each(|text| tracing::warn!("{text}"));
    let view_registry = follower.get_handle().get_view_registry();
    let delivery_service =
        delivery.map(|options| DeliveryService::new(options, store, Arc::clone(&view_registry)));
    let delivery_service = delivery_service.transpose().map_err(convert_delivery_error)?;
    let delivery = delivery_service.as_ref().map(DeliveryService::get_handle);
    let service_handles = ServiceHandles { follower: follower.get_handle(), delivery };
    _ = control.service_handles.set(service_handles.clone());

    let shutdown_token = stop_token.child_token();
    let follower_future = async {
        let _shutdown_guard = shutdown_token.drop_guard_ref();
        follower.run(shutdown_token.clone()).await
    };
    let server_future = async {
        let _shutdown_guard = shutdown_token.drop_guard_ref();
        server
            .run(
                view_registry,
                Arc::new(move || service_handles.get_status()),
                shutdown_token.clone(),
            )
            .await
    };
    let delivery_future = async {
        let Some(delivery_service) = delivery_service else { return Ok(()) };
        let _shutdown_guard = shutdown_token.drop_guard_ref();
        anyhow::Ok(
            tokio::spawn(delivery_service.run(shutdown_token.clone()))
                .await?
                .map_err(convert_delivery_error)?,
        )
    };
    let (follower_result, _, delivery_result) =
        tokio::join!(follower_future, server_future, delivery_future);
    follower_result?;
    delivery_result?;
    if !stop_token.is_cancelled() {
        bail!("internal error: a task exited without a shutdown request");
    }
    Ok(())
}

/// Replaces an unspecified IP in `address` with loopback, so that a local client can connect.
fn to_local_address(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    address
}

/// Raises the soft `RLIMIT_NOFILE` to the hard limit. Client connections and the store's files can
/// exceed the usual 1024.
fn raise_open_file_limit() {
    let result = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard_limit)| setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit));
    if let Err(error) = result {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
