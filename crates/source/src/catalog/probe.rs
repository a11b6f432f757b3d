//! The freshness probe: one cheap query for the source's WAL positions and catalog fingerprint.

use outrigger_index::catalog::Fingerprint;
use outrigger_pg::position::SnapshotPosition;
use tokio_postgres::types::ToSql;

use crate::catalog_cache::CachedProbe;
use crate::error::SourceError;
use crate::sql::{SqlConnection, is_synchronous_standby, snapshot_position_columns};
use crate::watched_objects::WatchedObjects;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FreshnessProbe {
    pub snapshot_position: SnapshotPosition,
    pub fingerprint: Fingerprint,
    pub slot_active_pid: Option<i32>,
    /// Whether `synchronous_standby_names` matches this connection's `application_name`.
    pub is_synchronous_standby: bool,
    /// Whether `synchronous_standby_names` is set.
    pub has_synchronous_standbys: bool,
}

/// The `WITH` clause of a query whose parameters begin with [`WatchedObjects::get_parameters`].
macro_rules! with_fingerprint_ctes {
    () => {
        concat!(
            "WITH watched AS (
        SELECT $1::text AS publication_name, $2::text[] AS table_names, $3::oid AS database,
            $4::oid AS publication, $5::oid[] AS relations, $6::oid[] AS roots,
            $7::oid[] AS relations_with_columns, $8::oid[] AS schemas, $9::oid[] AS types,
            $10::oid[] AS collations),
    tree AS (
        SELECT c.* FROM unnest($5::oid[]) relation, LATERAL (
            SELECT oid, xmin AS class_xmin, relnamespace FROM pg_class
            WHERE oid = relation OFFSET 0) c),\n",
            include_str!("fingerprint.sql")
        )
    };
}

const HASH_SUMS_QUERY: &str = concat!(with_fingerprint_ctes!(), "SELECT sums::text FROM hash_sums");

const PROBE_QUERY: &str = concat!(
    with_fingerprint_ctes!(),
    "SELECT ",
    snapshot_position_columns!(),
    ", CASE WHEN pg_current_snapshot()::text IS DISTINCT FROM $12 THEN (TABLE fingerprint) END,
    (SELECT active_pid FROM pg_get_replication_slots() WHERE slot_name::text = $11),
    current_setting('synchronous_standby_names'), current_setting('application_name'),
    pg_conf_load_time()"
);

impl SqlConnection {
    /// Takes one round trip once its statement is prepared, unless the fingerprint has changed.
    pub async fn probe_freshness(
        &self,
        slot: &str,
        watched_objects: &WatchedObjects,
    ) -> Result<FreshnessProbe, SourceError> {
        let cached_probe = self.catalog_cache.last_probe.lock().take();
        let cached_probe =
            cached_probe.filter(|cached_probe| cached_probe.watched_objects == *watched_objects);
        let last_snapshot = cached_probe.as_ref().map(|cached_probe| &cached_probe.snapshot);
        let parameters = [&watched_objects.get_parameters()[..], &[&slot, &last_snapshot]].concat();
        let row = self.query_row(PROBE_QUERY, &parameters).await?;
        let hash_total = row
            .try_get::<_, Option<&str>>(3)?
            .or(cached_probe.as_ref().map(|cached_probe| &*cached_probe.hash_total));
        let (hash_total, config_load_time) =
            (hash_total.unwrap_or_default().to_owned(), row.try_get(7)?);
        let fingerprint = match &cached_probe {
            Some(cached_probe)
                if cached_probe.hash_total == hash_total
                    && cached_probe.config_load_time == config_load_time =>
            {
                cached_probe.fingerprint.clone()
            }
            _ => self.read_fingerprint(watched_objects, &hash_total).await?,
        };
        let watched_objects = cached_probe
            .map_or_else(|| watched_objects.clone(), |cached_probe| cached_probe.watched_objects);
        let snapshot = row.try_get(0)?;
        *self.catalog_cache.last_probe.lock() = Some(CachedProbe {
            watched_objects,
            snapshot,
            hash_total,
            config_load_time,
            fingerprint: fingerprint.clone(),
        });
        let standby_names: &str = row.try_get(5)?;
        Ok(FreshnessProbe {
            snapshot_position: self.parse_snapshot_position(&row)?,
            fingerprint,
            slot_active_pid: row.try_get(4)?,
            is_synchronous_standby: is_synchronous_standby(standby_names, row.try_get(6)?),
            has_synchronous_standbys: !standby_names.is_empty(),
        })
    }

    /// The sums are read in a later snapshot than `total`, which can only mark more tables as
    /// changed.
    async fn read_fingerprint(
        &self,
        watched_objects: &WatchedObjects,
        total: &str,
    ) -> Result<Fingerprint, SourceError> {
        let read_sums = async {
            if total == watched_objects.baseline.total || watched_objects.relations.is_empty() {
                return Ok(watched_objects.baseline.sums.clone());
            }
            self.query_json(HASH_SUMS_QUERY, &watched_objects.get_parameters()).await
        };
        let (settings, sums) = tokio::try_join!(self.read_server_settings(), read_sums)?;
        watched_objects.compute_fingerprint(&settings, total, &sums)
    }
}

impl WatchedObjects {
    fn get_parameters(&self) -> [&(dyn ToSql + Sync); 10] {
        [
            &self.publication_name,
            &self.table_names,
            &self.database,
            &self.publication,
            &self.relations,
            &self.roots,
            &self.relations_with_columns,
            &self.schemas,
            &self.types,
            &self.collations,
        ]
    }
}
