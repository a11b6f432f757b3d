//! Queries for the operator's commands, mainly the size and usage of the source's indexes.

use outrigger_pg::names::TableName;
use outrigger_pg::position::{SourceId, SystemId};
use serde::Deserialize;

use crate::error::SourceError;
use crate::sql::{SqlConnection, split_table_names};

#[derive(Clone, Debug, Deserialize)]
pub struct IndexUsageReport {
    /// When the statistics were last reset, if ever.
    pub stats_reset_time: Option<String>,
    pub indexes: Vec<IndexUsage>,
    pub foreign_keys: Vec<ForeignKey>,
}

/// An index of the source. Columns are identified by `attnum`.
#[derive(Clone, Debug, Deserialize)]
pub struct IndexUsage {
    pub name: String,
    pub table: TableName,
    pub definition: String,
    pub primary: bool,
    pub unique: bool,
    pub exclusion: bool,
    pub replica_identity: bool,
    pub valid: bool,
    /// Every column that the index reads.
    pub columns: Vec<i16>,
    /// The key columns in order, with 0 for an expression. Empty unless an equality search on them
    /// finds every matching row.
    pub searchable_columns: Vec<i16>,
    pub size_bytes: u64,
    pub scan_count: u64,
    /// The number of rows inserted into its table.
    pub insert_count: u64,
    /// Updates of its table that were not heap-only, and so wrote to every index.
    pub non_hot_update_count: u64,
    /// The fraction of the table's rows that it covers. Less than 1 only for a partial index.
    pub row_fraction: f64,
}

/// A foreign key, with its referencing table and columns.
#[derive(Clone, Debug, Deserialize)]
pub struct ForeignKey {
    pub name: String,
    pub table: TableName,
    pub columns: Vec<i16>,
}

/// Uses `relpages`, which needs no lock on the tables.
const TABLE_SIZE_QUERY: &str = "
    WITH RECURSIVE member (oid) AS (
        SELECT c.oid FROM unnest($1::text[], $2::text[]) requested (schema, name)
        JOIN pg_namespace n ON nspname = schema
        JOIN pg_class c ON relnamespace = n.oid AND relname = name
        UNION
        SELECT inhrelid FROM member JOIN pg_inherits ON inhparent = member.oid)
    SELECT (coalesce(sum(greatest(relpages, 0)), 0) * current_setting('block_size')::int8)::text
    FROM member JOIN pg_class USING (oid)";

impl SqlConnection {
    /// Reading an index's size and definition takes a brief lock, so this sets `lock_timeout` and
    /// fails if DDL blocks it. The setting remains on the connection.
    pub async fn read_index_usage(&self) -> Result<IndexUsageReport, SourceError> {
        self.get_client().batch_execute("SET lock_timeout = '2s'").await?;
        self.query_json(include_str!("advise/usage.sql"), &[]).await
    }

    /// The estimated size of `tables`, excluding indexes and TOAST.
    pub async fn estimate_table_bytes(&self, tables: &[TableName]) -> Result<u64, SourceError> {
        let (schemas, names) = split_table_names(tables);
        self.query_json(TABLE_SIZE_QUERY, &[&schemas, &names]).await
    }

    /// Identifies the database without a replication connection.
    pub async fn read_source_id(&self) -> Result<SourceId, SourceError> {
        const QUERY: &str =
            "SELECT system_identifier, current_database()::text FROM pg_control_system()";
        let row = self.query_row(QUERY, &[]).await?;
        let system_id = SystemId(row.try_get::<_, i64>(0)?.cast_unsigned());
        Ok(SourceId { system_id, database: row.try_get(1)? })
    }

    /// The kind and name of each slot of the cluster, and each publication of this database, whose
    /// name starts with `prefix`.
    pub async fn list_slots_and_publications(
        &self,
        prefix: &str,
    ) -> Result<Vec<(String, String)>, SourceError> {
        const QUERY: &str = "
            SELECT coalesce(json_agg(json_build_array(kind, name) ORDER BY name, kind DESC), '[]')::text
            FROM (SELECT 'slot', slot_name::text FROM pg_replication_slots
                  UNION ALL SELECT 'publication', pubname::text FROM pg_publication) all_ (kind, name)
            WHERE starts_with(name, $1)";
        self.query_json(QUERY, &[&prefix]).await
    }
}
