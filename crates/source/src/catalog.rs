//! Reads the catalog, in one statement and so in one snapshot.
//!
//! This query and the freshness probe share `fingerprint.sql`. Every row that `catalog.sql` reads
//! must be hashed there, so that an equal fingerprint implies an equal catalog. `watched.sql` lists
//! the oids of the objects that were read, which become the probe's parameters.

mod fingerprint;
mod labels;
mod money;
mod names;
mod privileges;
mod probe;
mod row_key;
mod rows;
mod server;
mod storage;
mod tree;
mod types;

use std::collections::HashMap;
use std::sync::Arc;

use outrigger_index::catalog::{
    Attribute, Catalog, Column, Leaf, PublicationMembership, RESULT_AFFECTING_SETTINGS, SourceTable,
};
use outrigger_pg::names::TableName;
use outrigger_pg::position::SnapshotPosition;
use outrigger_value::Type;

pub use self::probe::FreshnessProbe;
use self::rows::{AttributeRow, CatalogRows, RelationKind, RelationRow};
use self::tree::PartitionTree;
use self::types::TypeResolver;
use crate::error::SourceError;
use crate::sql::{SqlConnection, from_json, snapshot_position_columns, split_table_names};
use crate::watched_objects::{FingerprintBaseline, WatchedObjects};

const CATALOG_QUERY: &str = concat!(
    "SELECT ",
    snapshot_position_columns!(),
    ", (WITH RECURSIVE\n",
    include_str!("catalog/watched.sql"),
    include_str!("catalog/fingerprint.sql"),
    ",",
    include_str!("catalog/names_digest.sql"),
    ",",
    include_str!("catalog/names.sql"),
    include_str!("catalog/catalog.sql"),
    ")"
);

/// The snapshot that a catalog was read in, and the objects that a probe checks for later changes.
pub struct CatalogReadInfo {
    pub snapshot_position: SnapshotPosition,
    pub watched_objects: WatchedObjects,
}

impl SqlConnection {
    /// Takes no lock on any table.
    pub async fn read_catalog(
        &self,
        publication: &str,
        tables: &[TableName],
    ) -> Result<(Catalog, CatalogReadInfo), SourceError> {
        let (schemas, names) = split_table_names(tables);
        let row = self.query_row(CATALOG_QUERY, &[&publication, &schemas, &names]).await?;
        let mut rows: CatalogRows = from_json(row.try_get(3)?)?;
        self.mark_citus_tables(&mut rows).await?;
        let baseline = Arc::new(FingerprintBaseline::new(&rows, tables));
        let watched_objects = WatchedObjects { baseline, ..rows.watched_objects.clone() };
        let types = TypeResolver::new(self, &rows).await?;
        let partition_trees =
            rows.relations.chunk_by(|a, b| a.index == b.index).map(|members| PartitionTree {
                root: &members[0],
                members,
                publication: rows.publication.as_ref(),
                role: &rows.role,
                encoding: &rows.encoding,
                server_version: self.session_info.server_version,
            });
        let tables = partition_trees.map(|partition_tree| {
            partition_tree.describe_table(&tables[partition_tree.root.index], &types)
        });
        let (server_settings, mut defaults) =
            (self.read_server_settings().await?, rows.defaults.clone());
        defaults
            .setting_overrides
            .retain(|setting| RESULT_AFFECTING_SETTINGS.contains(&&*setting.name));
        defaults.server_settings.clone_from(&server_settings.0);
        let names = Arc::make_mut(&mut defaults.names);
        names.types.retain(|entry| Type::from_oid(entry.oid).is_none());
        names.text_type =
            Some(types.resolve_column_type(&AttributeRow::from_type_oid(Type::text().get_oid()))?);
        let catalog = Catalog {
            tables: tables.collect::<Result<_, _>>()?,
            fingerprint: watched_objects.compute_fingerprint(
                &server_settings,
                &rows.fingerprint,
                &rows.hash_sums,
            )?,
            defaults,
        };
        Ok((
            catalog,
            CatalogReadInfo {
                snapshot_position: self.parse_snapshot_position(&row)?,
                watched_objects,
            },
        ))
    }
}

impl PartitionTree<'_> {
    fn describe_table(
        &self,
        name: &TableName,
        types: &TypeResolver<'_>,
    ) -> Result<SourceTable, SourceError> {
        // Before 16, a column can be generated in one leaf alone.
        let attributes = self.members.iter().flat_map(|member| &member.attributes);
        let mut unpublished_columns: Vec<_> =
            attributes.filter(|a| !self.is_streamed(a.generated)).map(|a| &a.name).collect();
        unpublished_columns.sort_unstable();
        let columns = self.root.attributes.iter().map(|attribute| {
            Ok(Column {
                name: attribute.name.clone(),
                ty: types.resolve_column_type(attribute)?,
                not_null: attribute.not_null,
                is_streamed: unpublished_columns.binary_search(&&attribute.name).is_err(),
            })
        });
        let columns = columns.collect::<Result<Vec<_>, SourceError>>()?;
        let row_key = self.resolve_row_key(&columns);
        Ok(SourceTable {
            name: name.clone(),
            oid: self.root.oid,
            is_partitioned: self.root.kind == RelationKind::Partitioned,
            additional_diagnostics: if row_key.is_ok() {
                Vec::new()
            } else {
                self.list_diagnostics(&columns)
            },
            columns,
            row_key,
            has_row_security: self.members.iter().any(|member| member.row_security),
            membership: self.get_membership(),
            leaves: self
                .iter_leaves()
                .map(|leaf| self.describe_leaf(leaf))
                .collect::<Result<_, _>>()?,
        })
    }

    fn get_membership(&self) -> Option<PublicationMembership> {
        let publication = self.publication.filter(|row| row.publishes_all_by_leaf)?;
        let is_fully_published = self.members.iter().all(|member| !member.is_partially_published);
        let entry = self.root.entry.filter(|_| is_fully_published)?;
        Some(PublicationMembership {
            publication_oid: publication.oid,
            publication_xmin: publication.xmin,
            entry_oid: entry,
            is_listed: self.root.is_listed,
        })
    }

    fn describe_leaf(&self, leaf: &RelationRow) -> Result<Leaf, SourceError> {
        let mut streamed_count = 0;
        let leaf_attributes = leaf.attributes.iter().map(|attribute| {
            let ordinal = streamed_count;
            streamed_count += usize::from(self.is_streamed(attribute.generated));
            (&attribute.name, Attribute { number: attribute.number, ordinal, xmin: attribute.xmin })
        });
        let attributes_by_name: HashMap<_, _> = leaf_attributes.collect();
        let attributes =
            self.root.attributes.iter().map(|column| attributes_by_name.get(&column.name).copied());
        Ok(Leaf {
            oid: leaf.oid,
            name: leaf.name.clone(),
            filenode: leaf.filenode,
            key_index_oid: row_key::find_identity_index(leaf).ok().map(|key| key.oid),
            attachment_xmins: leaf.attachments.clone(),
            attributes: (attributes.collect::<Option<_>>())
                .ok_or_else(|| SourceError::Protocol(format!("{} lacks a column", leaf.name)))?,
        })
    }
}
