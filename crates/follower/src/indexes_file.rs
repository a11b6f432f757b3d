//! Reads and parses the indexes file.

use std::collections::{BTreeSet, HashSet};
use std::fs;

use outrigger_index::metadata::Metadata;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::TableName;
use outrigger_query::{IndexMethod, IndexStatement, parse_indexes_with_errors};
use tracing::warn;

use crate::Options;
use crate::error::{FollowError, Result};

pub fn read_statements(options: &Options) -> Result<Vec<IndexStatement>> {
    let (statements, parse_errors) = parse_indexes_file(options)?;
    if parse_errors.is_empty() {
        Ok(statements)
    } else {
        Err(FollowError::InvalidStatements(parse_errors))
    }
}

/// Reopening the store is not a reload. The file is used only if it differs from `metadata` by
/// dropped indexes at most, since other changes are not validated.
pub fn read_statements_for_reopen(
    options: &Options,
    metadata: &Metadata,
) -> Result<Vec<IndexStatement>> {
    match read_statements(options) {
        Ok(statements) if are_all_declared(metadata, &statements) => Ok(statements),
        result if metadata.schema.declared_indexes.is_empty() => result,
        _ => {
            warn!("the indexes file has changes that are not applied: run `outrigger reload`");
            Ok(metadata
                .schema
                .iter_definitions()
                .filter_map(IndexStatement::from_definition)
                .collect())
        }
    }
}

pub fn are_all_declared(metadata: &Metadata, statements: &[IndexStatement]) -> bool {
    let declared_definitions = HashSet::<_>::from_iter(metadata.schema.iter_definitions());
    statements.iter().all(|statement| declared_definitions.contains(&statement.definition))
}

/// Returns the valid statements, and a diagnostic for each error in the file.
pub fn parse_indexes_file(options: &Options) -> Result<(Vec<IndexStatement>, Vec<Diagnostic>)> {
    let path = &options.indexes;
    let text = fs::read_to_string(path)
        .map_err(|error| FollowError::IndexesFile { path: path.clone(), error })?;
    let (statements, parse_errors) = parse_indexes_with_errors(&text);
    let missing_cluster_errors =
        statements.iter().filter(|it| !options.has_opensearch && it.method != IndexMethod::Btree);
    let missing_cluster_errors =
        missing_cluster_errors.map(|IndexStatement { line, definition, .. }| {
            Diagnostic::new(
                format!("line {line}: index {} is declared USING opensearch, but the `opensearch` setting is not set", definition.name),
                "set `opensearch` to the cluster's URL, and start the follower again",
            )
        });
    let parse_errors = parse_errors
        .iter()
        .map(|parse_error| parse_error.to_diagnostic())
        .chain(missing_cluster_errors);
    let parse_errors =
        parse_errors.map(|parse_error| add_file_path(options, parse_error)).collect();
    Ok((statements, parse_errors))
}

pub fn add_file_path(options: &Options, diagnostic: Diagnostic) -> Diagnostic {
    Diagnostic::new(
        format!("{}: {}", options.indexes.display(), diagnostic.reason),
        diagnostic.remedy,
    )
}

pub fn list_table_names(statements: &[IndexStatement]) -> Vec<TableName> {
    let names: BTreeSet<_> =
        statements.iter().map(|statement| &statement.definition.table).collect();
    names.into_iter().cloned().collect()
}
