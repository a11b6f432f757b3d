//! Measures time zones on the source: first those that lookups wait for, then the others.
//!
//! It uses a temporary connection, because a backend never rereads a zone's file. Once the common
//! zones are stored, it opens none unless a named zone is in use.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use outrigger_source::SqlConnection;
use outrigger_value::NamedZone;
use tokio::runtime;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, warn};

use crate::channels::SessionChannels;
use crate::context::FollowerContext;
use crate::error::{FollowError, Result, run_with_timeout};

/// Measured once for each store, so that they can be used while the source is disconnected.
#[rustfmt::skip]
const COMMON_ZONES: &[&str] = &[
    "America/New_York", "Europe/Berlin", "Europe/London", "America/Los_Angeles", "Asia/Tokyo",
    "America/Chicago", "Europe/Paris", "Asia/Kolkata", "Asia/Shanghai", "Australia/Sydney",
    "America/Sao_Paulo", "America/Denver", "America/Toronto", "Asia/Singapore", "Europe/Amsterdam",
    "Europe/Madrid", "Europe/Moscow", "Asia/Seoul", "Asia/Dubai", "America/Mexico_City",
];

/// How often a zone in use is measured again, to detect an update of the source's zone files.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
const CONNECTION_IDLE_TIMEOUT: Duration = Duration::from_millis(200);
const MEASUREMENT_TIMEOUT: Duration = Duration::from_secs(20);

/// Returns only if its task panics. A failed measurement does not end the session.
pub async fn run(
    context: &Arc<FollowerContext>,
    channels: &Arc<SessionChannels>,
    runtime: &runtime::Handle,
) -> FollowError {
    context.view_registry.time_zones.set_connected(true);
    let _guard =
        std::mem::DropGuard::new(context, |it| it.view_registry.time_zones.set_connected(false));
    let task = runtime.spawn(measure_zones(Arc::clone(context), Arc::clone(channels)));
    let Err(error) = AbortOnDropHandle::new(task).await;
    error.into()
}

async fn measure_zones(context: Arc<FollowerContext>, channels: Arc<SessionChannels>) -> ! {
    let time_zones = &context.view_registry.time_zones;
    let mut catalog_snapshots = channels.catalog_snapshot.subscribe();
    catalog_snapshots.mark_changed();
    let (mut connection, mut backlog) = (None, VecDeque::<Arc<NamedZone>>::new());
    let mut next_refresh = Instant::now() + REFRESH_INTERVAL;
    loop {
        tokio::select! {
            biased;
            (zone, failure_sender) = time_zones.receive_request() => {
                if (zone.is_outdated() || !zone.was_measured())
                    && let Err(error) = measure_zone(&context, &channels, &mut connection, &zone).await
                {
                    _ = failure_sender.send(error.to_string());
                }
            }
            Ok(()) = catalog_snapshots.changed() => backlog = list_unmeasured_zones(&context, &channels),
            () = sleep_until(next_refresh) => {
                next_refresh = Instant::now() + REFRESH_INTERVAL;
                backlog = list_unmeasured_zones(&context, &channels);
                let zones = time_zones.get_registry().list_zones();
                backlog.extend(zones.into_iter().filter(|zone| zone.take_used_flag()));
                connection = None;
            }
            Some(zone) = async { backlog.pop_front() } => {
                if measure_zone(&context, &channels, &mut connection, &zone).await.is_err() {
                    backlog.clear();
                }
            }
            () = sleep(CONNECTION_IDLE_TIMEOUT), if connection.is_some() => connection = None,
        }
    }
}

/// Considers the zones that lookup sessions inherit from the source, and [`COMMON_ZONES`].
fn list_unmeasured_zones(
    context: &FollowerContext,
    channels: &SessionChannels,
) -> VecDeque<Arc<NamedZone>> {
    let Some(catalog_snapshot) = channels.catalog_snapshot.borrow().clone() else {
        return VecDeque::new();
    };
    let (defaults, registry) =
        (&catalog_snapshot.target_schema.defaults, context.view_registry.time_zones.get_registry());
    let presets = defaults.setting_overrides.iter().filter(|preset| preset.name == "timezone");
    let inherited_names =
        defaults.server_settings.get("timezone").into_iter().chain(presets.map(|it| &it.value));
    let mut zones = VecDeque::new();
    let common_zones = COMMON_ZONES.iter().map(|name| registry.register_zone(name));
    for zone in inherited_names.filter_map(|name| registry.find_zone(name)).chain(common_zones) {
        if !zone.was_measured() && !zones.iter().any(|listed_zone| Arc::ptr_eq(listed_zone, &zone))
        {
            zones.push_back(zone);
        }
    }
    zones
}

/// After a failure, the last measurement of `zone` applies until the next refresh.
async fn measure_zone(
    context: &FollowerContext,
    channels: &SessionChannels,
    connection: &mut Option<SqlConnection>,
    zone: &Arc<NamedZone>,
) -> Result<()> {
    let name = zone.get_name();
    let measurement = run_with_timeout(MEASUREMENT_TIMEOUT, async {
        let sql = match connection.take() {
            Some(sql) => sql,
            None => channels.server.connect_sql().await?,
        };
        sql.measure_time_zone(name).await.inspect(|_| *connection = Some(sql))
    });
    let result = measurement.await.map(|rules| zone.set_rules(rules));
    zone.set_outdated(false);
    result.inspect_err(|error| debug!(%error, "could not measure time zone {name}"))?;
    let (store, saved_zone) = (context.store.clone(), Arc::clone(zone));
    match tokio::task::spawn_blocking(move || store.save_time_zone(&saved_zone)).await? {
        Ok(()) => debug!("measured time zone {name}"),
        Err(error) => warn!(%error, "could not store the rules of time zone {name}"),
    }
    Ok(())
}
