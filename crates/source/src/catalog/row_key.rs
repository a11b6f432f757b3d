//! Whether a table can be published without harm and followed exactly, and by which key.

use std::slice;

use outrigger_index::catalog::Column;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::display_identifier;

use super::rows::{Generated, KeyRow, RelationKind, RelationRow, ReplicaIdentity};
use super::storage::check_storage;
use super::tree::PartitionTree;

impl PartitionTree<'_> {
    pub(super) fn resolve_row_key(&self, columns: &[Column]) -> Result<Vec<String>, Diagnostic> {
        check_storage(self.root)?;
        self.check_publication()?;
        let mut leaves = self.iter_leaves();
        let first_leaf = leaves.next().unwrap_or(self.root);
        let key = self.resolve_leaf_key(first_leaf)?;
        for leaf in leaves {
            let leaf_key = self.resolve_leaf_key(leaf)?;
            if leaf_key.len() != key.len() || !leaf_key.iter().all(|column| key.contains(column)) {
                return Err(Diagnostic::new(
                    format!(
                        "the rows of {} are identified by ({}), and those of {} by ({})",
                        first_leaf.name,
                        format_column_list(&key),
                        leaf.name,
                        format_column_list(&leaf_key)
                    ),
                    format!(
                        "give {} a primary key or replica identity of ({})",
                        leaf.name,
                        format_column_list(&key)
                    ),
                ));
            }
        }
        for column in columns.iter().filter(|column| key.contains(&column.name)) {
            column.ty.require_row_key(self.encoding).map_err(|cause| {
                let (table, name) = (&self.root.name, display_identifier(&column.name));
                let remedy = match self.iter_leaves().count() {
                    0 | 1 => format_other_index_remedy(first_leaf, &name),
                    _ => format!(
                        "for every partition, as in {}",
                        format_other_index_remedy(first_leaf, &name)
                    ),
                };
                Diagnostic::new(format!("the key of {table} holds {name}, and {cause}"), remedy)
            })?;
        }
        Ok(key)
    }

    /// Lists the problems of every leaf, whereas `resolve_row_key` returns only the first. The list
    /// can have duplicates.
    pub(super) fn list_diagnostics(&self, columns: &[Column]) -> Vec<Diagnostic> {
        let is_table = matches!(self.root.kind, RelationKind::Table | RelationKind::Partitioned);
        if !is_table || self.root.oid.is_builtin() {
            return Vec::new();
        }
        let mut diagnostics = Vec::new();
        for leaf in self.iter_leaves().filter(|leaf| leaf.kind == RelationKind::Table) {
            diagnostics.extend(
                PartitionTree { members: slice::from_ref(leaf), ..*self }
                    .resolve_row_key(columns)
                    .err(),
            );
            diagnostics.extend(find_identity_index(leaf).err());
            diagnostics.extend(self.list_privilege_diagnostics(leaf));
        }
        diagnostics
    }

    fn check_publication(&self) -> Result<(), Diagnostic> {
        let Some(publication) = self.publication.filter(|row| row.has_exceptions) else {
            return Ok(());
        };
        let name = display_identifier(&publication.name);
        Err(Diagnostic::new(
            format!("the publication {name} is FOR ALL TABLES EXCEPT, which is not supported"),
            format!("DROP PUBLICATION {name}; the follower then creates one that lists its tables"),
        ))
    }

    fn resolve_leaf_key(&self, leaf: &RelationRow) -> Result<Vec<String>, Diagnostic> {
        check_storage(leaf)?;
        let key = resolve_key_columns(leaf, find_identity_index(leaf)?)?;
        self.check_generated_columns(leaf)?;
        self.list_privilege_diagnostics(leaf).into_iter().next().map_or(Ok(key), Err)
    }

    /// From Postgres 18, UPDATE and DELETE fail on a published table if a column of its replica
    /// identity is not published.
    fn check_generated_columns(&self, leaf: &RelationRow) -> Result<(), Diagnostic> {
        if leaf.identity != ReplicaIdentity::Full || self.server_version < 180000 {
            return Ok(());
        }
        let unpublished_column =
            leaf.attributes.iter().find(|column| !self.is_streamed(column.generated));
        let Some(column) = unpublished_column else { return Ok(()) };
        Err(Diagnostic::new(
            format!(
                "{} has REPLICA IDENTITY FULL and the unpublished generated column {}, so \
                 publishing it makes UPDATE and DELETE fail",
                leaf.name,
                display_identifier(&column.name)
            ),
            format!("ALTER TABLE {} REPLICA IDENTITY DEFAULT;", leaf.name.to_quoted()),
        ))
    }
}

pub(super) fn find_identity_index(leaf: &RelationRow) -> Result<&KeyRow, Diagnostic> {
    let (name, quoted_name) = (&leaf.name, leaf.name.to_quoted());
    let primary_key = leaf.keys.iter().find(|key| key.is_primary);
    let identity_key = match leaf.identity {
        ReplicaIdentity::Default | ReplicaIdentity::Full => primary_key,
        ReplicaIdentity::Index => leaf.keys.iter().find(|key| key.is_identity),
        ReplicaIdentity::Nothing => None,
    };
    if let Some(key) = identity_key.filter(|key| key.is_immediate) {
        return Ok(key);
    }
    let reason = match (leaf.identity, primary_key) {
        (ReplicaIdentity::Nothing, _) => format!("{name} has REPLICA IDENTITY NOTHING"),
        (ReplicaIdentity::Index, _) => format!("the replica identity index of {name} is gone"),
        (_, Some(_)) => format!("the primary key of {name} is deferrable, so it identifies no row"),
        (_, None) => format!("{name} has no primary key or replica identity index"),
    };
    let index_remedy = format_identity_index_remedy(leaf);
    let remedy = match primary_key {
        Some(key) if key.is_immediate => {
            format!("ALTER TABLE {quoted_name} REPLICA IDENTITY DEFAULT;")
        }
        Some(_) => index_remedy,
        None if matches!(leaf.identity, ReplicaIdentity::Default | ReplicaIdentity::Full) => {
            format!("ALTER TABLE {quoted_name} ADD PRIMARY KEY (…); or {index_remedy}")
        }
        None => {
            format!(
                "ALTER TABLE {quoted_name} ADD PRIMARY KEY (…), REPLICA IDENTITY DEFAULT; or {index_remedy}"
            )
        }
    };
    Err(Diagnostic::new(reason, remedy))
}

fn resolve_key_columns(leaf: &RelationRow, key: &KeyRow) -> Result<Vec<String>, Diagnostic> {
    let build_diagnostic = |reason: &str, remedy| {
        Diagnostic::new(format!("the key of {} {reason}", leaf.name), remedy)
    };
    let resolve_column = |(number, collation): (&i16, &_)| {
        let column =
            (leaf.attributes.iter().find(|column| column.number == *number)).ok_or_else(|| {
                build_diagnostic("holds an expression", format_identity_index_remedy(leaf))
            })?;
        let format_name = || display_identifier(&column.name);
        if column.generated != Generated::No {
            let reason = format!("holds the generated column {}", format_name());
            return Err(build_diagnostic(&reason, format_other_index_remedy(leaf, &format_name())));
        }
        if !column.not_null {
            let table = leaf.name.to_quoted();
            return Err(build_diagnostic(
                &format!(
                    "holds {}, which may be NULL since its constraint is NOT VALID",
                    format_name()
                ),
                format!(
                    "give it a value in every row, and ALTER TABLE {table} ALTER {} SET NOT NULL;",
                    format_name()
                ),
            ));
        }
        if !key.has_default_classes || column.collation != *collation {
            return Err(build_diagnostic(
                "does not use its columns' own b-tree operators and collations",
                format_using_index_statement(
                    leaf,
                    "a unique index with no COLLATE or operator class",
                ),
            ));
        }
        Ok(column.name.clone())
    };
    key.attributes.iter().zip(&key.collations).map(resolve_column).collect()
}

fn format_identity_index_remedy(leaf: &RelationRow) -> String {
    format_using_index_statement(leaf, "a unique index on NOT NULL columns")
}

fn format_other_index_remedy(leaf: &RelationRow, column: &str) -> String {
    format_using_index_statement(
        leaf,
        &format!("a unique index on NOT NULL columns other than {column}"),
    )
}

fn format_using_index_statement(leaf: &RelationRow, index: &str) -> String {
    format!("ALTER TABLE {} REPLICA IDENTITY USING INDEX <{index}>;", leaf.name.to_quoted())
}

fn format_column_list(columns: &[String]) -> String {
    columns.iter().map(|column| display_identifier(column)).collect::<Vec<_>>().join(", ")
}
