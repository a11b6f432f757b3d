//! The statements on a group's row of `outrigger.leases`. Each is one transaction and one round trip.

use std::time::Duration;

use outrigger_pg::position::Lsn;
use outrigger_source::SqlConnection;
use tokio_postgres::Row;
use tokio_postgres::types::{PgLsn, ToSql, Type};

use crate::error::Result;
use crate::options::LeaseOptions;
use crate::progress::SharedProgress;

const LEASE_COLUMNS: &str = "holder, epoch, expires_at <= clock_timestamp(), progress::text, \
                       expires_at < pg_postmaster_start_time()";

/// The advisory lock that a group's ready followers share.
const READINESS_LOCK_KEY: &str = "hashtext('outrigger: ready to deliver'), hashtext($1)";

pub struct LeaseRow<'a> {
    connection: &'a SqlConnection,
    options: &'a LeaseOptions,
    follower_name: &'a str,
}

pub struct Lease {
    pub holder: String,
    pub epoch: u64,
    pub is_expired: bool,
    pub is_expired_before_restart: bool,
    pub progress: SharedProgress,
}

impl<'a> LeaseRow<'a> {
    pub fn new(
        connection: &'a SqlConnection,
        options: &'a LeaseOptions,
        follower: &'a str,
    ) -> Self {
        LeaseRow { connection, options, follower_name: follower }
    }

    pub async fn read_lease(&self) -> Result<Option<Lease>> {
        let statement =
            format!("SELECT {LEASE_COLUMNS} FROM outrigger.leases WHERE lease_group = $1");
        self.execute_statement(&statement, &[]).await?.as_ref().map(parse_lease).transpose()
    }

    /// Returns the lease and the source's position, unless another follower holds it.
    pub async fn acquire_lease(&self) -> Result<Option<(Lease, Lsn)>> {
        let statement = format!(
            "INSERT INTO outrigger.leases AS l (lease_group, holder, epoch, expires_at) \
             VALUES ($1, $2, 1, clock_timestamp() + make_interval(secs => $3)) \
             ON CONFLICT (lease_group) DO UPDATE \
             SET holder = $2, epoch = l.epoch + 1, expires_at = excluded.expires_at \
             WHERE l.expires_at <= clock_timestamp() OR l.holder = $2 \
             RETURNING {LEASE_COLUMNS}, pg_current_wal_flush_lsn()"
        );
        let seconds = self.options.timeout.as_secs_f64();
        let Some(row) = self.execute_statement(&statement, &[(&seconds, Type::FLOAT8)]).await?
        else {
            return Ok(None);
        };
        Ok(Some((parse_lease(&row)?, Lsn(row.try_get::<_, PgLsn>(5)?.into()))))
    }

    /// Returns false if another follower has taken the lease. A `lifetime` of zero releases it.
    pub async fn renew_lease(
        &self,
        epoch: u64,
        lifetime: Duration,
        progress: &SharedProgress,
    ) -> Result<bool> {
        let statement = "UPDATE outrigger.leases \
            SET expires_at = clock_timestamp() + make_interval(secs => $3), progress = $4::jsonb \
            WHERE lease_group = $1 AND holder = $2 AND epoch = $5 RETURNING epoch";
        let (seconds, epoch) = (lifetime.as_secs_f64(), epoch.cast_signed());
        let progress = serde_json::json!(progress).to_string();
        let extra_parameters: [(&(dyn ToSql + Sync), Type); 3] =
            [(&seconds, Type::FLOAT8), (&progress, Type::TEXT), (&epoch, Type::INT8)];
        Ok(self.execute_statement(statement, &extra_parameters).await?.is_some())
    }

    /// Announces whether this follower is ready, for as long as the session lasts. `is_ready`
    /// must alternate between calls. Returns whether the follower now counts as ready.
    pub async fn announce_readiness(&self, is_ready: bool) -> Result<bool> {
        let action = if is_ready { "try_advisory_lock" } else { "advisory_unlock" };
        let statement = format!("SELECT WHERE pg_{action}_shared({READINESS_LOCK_KEY})");
        Ok(self.execute_statement(&statement, &[]).await?.is_some() && is_ready)
    }

    pub async fn is_other_follower_ready(&self) -> Result<bool> {
        let statement = format!("SELECT WHERE NOT pg_try_advisory_xact_lock({READINESS_LOCK_KEY})");
        Ok(self.execute_statement(&statement, &[]).await?.is_some())
    }

    pub async fn delete_lease(&self) -> Result<()> {
        self.execute_statement("DELETE FROM outrigger.leases WHERE lease_group = $1", &[])
            .await
            .map(drop)
    }

    /// `$1` is the group and `$2` this follower.
    async fn execute_statement(
        &self,
        statement: &str,
        extra_parameters: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Option<Row>> {
        let names: [(&(dyn ToSql + Sync), Type); 2] =
            [(&self.options.group, Type::TEXT), (&self.follower_name, Type::TEXT)];
        Ok(self
            .connection
            .get_client()
            .query_typed(statement, &[&names, extra_parameters].concat())
            .await?
            .pop())
    }
}

fn parse_lease(row: &Row) -> Result<Lease> {
    Ok(Lease {
        holder: row.try_get(0)?,
        epoch: row.try_get::<_, i64>(1)?.cast_unsigned(),
        is_expired: row.try_get(2)?,
        is_expired_before_restart: row.try_get(4)?,
        // Without the progress, a takeover starts from the older position in `_meta`.
        progress: serde_json::from_str(row.try_get(3)?).unwrap_or_default(),
    })
}
