//! Whether a relation's rows are stored where the stream reports every change to them.

use std::collections::HashSet;

use outrigger_pg::Oid;
use outrigger_pg::diagnostic::Diagnostic;
use postgres_protocol::escape::escape_literal;

use super::rows::{CatalogRows, Persistence, RelationKind, RelationRow};
use crate::error::SourceError;
use crate::sql::SqlConnection;

const CITUS_TABLES_QUERY: &str = "SELECT logicalrelid::oid FROM pg_catalog.pg_dist_partition";

impl SqlConnection {
    /// Sets `is_distributed`. The main query cannot name a catalog that may not exist.
    pub(super) async fn mark_citus_tables(
        &self,
        rows: &mut CatalogRows,
    ) -> Result<(), SourceError> {
        if !rows.has_citus {
            return Ok(());
        }
        let tables = self.get_client().query_typed(CITUS_TABLES_QUERY, &[]).await?;
        let oids = tables.iter().map(|row| row.try_get(0).map(Oid));
        let oids = oids.collect::<Result<HashSet<_>, _>>()?;
        for relation in &mut rows.relations {
            relation.is_distributed = oids.contains(&relation.oid);
        }
        Ok(())
    }
}

pub(super) fn check_storage(relation: &RelationRow) -> Result<(), Diagnostic> {
    let reject = |description: &str, remedy: &str| {
        Err(Diagnostic::new(format!("{} is {description}", relation.name), remedy))
    };
    let (table, is_partition) = (relation.name.to_quoted(), !relation.attachments.is_empty());
    match (relation.kind, relation.persistence) {
        _ if relation.oid.is_builtin() => reject(
            "a system catalog, whose changes are not streamed",
            "remove this index, and query the catalog on the source",
        ),
        (RelationKind::View, _) => reject(
            "a view or a materialized view, whose changes are not streamed",
            "index the tables behind it",
        ),
        (RelationKind::Foreign, _) => reject(
            "a foreign table, whose changes are not streamed",
            match is_partition {
                true => "detach it, or index the other partitions by their own names",
                false => "follow the server that holds its rows",
            },
        ),
        (RelationKind::Other, _) => reject("not a table", "name a table"),
        (_, Persistence::Temporary) => reject("a temporary table", "name a permanent table"),
        // SET LOGGED has no effect on a partitioned table.
        (RelationKind::Partitioned, Persistence::Unlogged) => reject(
            "an unlogged partitioned table, which cannot be published",
            "create a partitioned table without UNLOGGED, and attach the partitions to that",
        ),
        (_, Persistence::Unlogged) => reject(
            "unlogged, so its changes are not streamed",
            &format!("ALTER TABLE {table} SET LOGGED;"),
        ),
        _ if relation.is_distributed => reject(
            "a Citus table, whose rows are in shards that are not streamed with it",
            &format!(
                "remove this index; or, if the table fits on the coordinator, \
                 SELECT undistribute_table({});",
                escape_literal(&table).trim_start()
            ),
        ),
        (RelationKind::Table, _) if let Some(method) = &relation.other_access_method => reject(
            &format!("stored with the access method {method}, and only heap can be followed"),
            &format!("ALTER TABLE {table} SET ACCESS METHOD heap;"),
        ),
        _ if relation.has_inheritance_children => reject(
            "an inheritance parent, which is not supported",
            "index its children, or turn them into declarative partitions",
        ),
        _ => Ok(()),
    }
}
