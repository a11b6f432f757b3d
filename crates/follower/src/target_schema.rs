//! Binds the statements of the indexes file to the catalog, which gives the target schema.

use std::collections::{BTreeSet, HashMap, HashSet};

use outrigger_apply::reconcile::{TargetSchema, TargetTable};
use outrigger_index::catalog::{Catalog, SourceTable};
use outrigger_index::definition::{BoundIndex, IndexDefinition};
use outrigger_index::schema::DeclaredIndex;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::{TableName, display_identifier};
use outrigger_query::IndexStatement;

use crate::Options;
use crate::error::{FollowError, Result};
use crate::indexes_file::add_file_path;

/// Why an index cannot be built.
#[derive(Clone)]
enum BindError {
    Statement(Diagnostic),
    Table(Diagnostic),
}

/// Each statement, with its bound index or the error that prevents binding it.
pub struct IndexBindings<'a> {
    options: &'a Options,
    catalog: &'a Catalog,
    indexes: Vec<(&'a IndexStatement, Result<BoundIndex, BindError>)>,
    /// For each table, the indexes into `indexes` of its statements.
    statement_indexes: HashMap<&'a TableName, Vec<usize>>,
}

impl<'a> IndexBindings<'a> {
    pub fn new(
        options: &'a Options,
        statements: &'a [IndexStatement],
        catalog: &'a Catalog,
    ) -> Self {
        let indexes = statements
            .iter()
            .map(|statement| (statement, bind_index(options, statement, catalog)))
            .collect();
        let mut statement_indexes = HashMap::<_, Vec<_>>::new();
        for (index, statement) in statements.iter().enumerate() {
            statement_indexes.entry(&statement.definition.table).or_default().push(index);
        }
        IndexBindings { options, catalog, indexes, statement_indexes }
    }

    /// Refuses new and changed definitions that cannot be built. One that was accepted before is
    /// only blocked, so that DDL made while the follower was stopped does not block other indexes.
    pub fn validate_new_indexes(&self, known_definitions: &[IndexDefinition]) -> Result<()> {
        let mut diagnostics = Vec::new();
        let mut has_only_table_errors = true;
        for (statement, bound_index) in &self.indexes {
            let is_new = !known_definitions.contains(&statement.definition);
            let diagnostic = match bound_index {
                Err(BindError::Table(diagnostic)) if is_new => diagnostic,
                Err(BindError::Statement(diagnostic)) if is_new => {
                    has_only_table_errors = false;
                    diagnostic
                }
                _ => continue,
            };
            if !diagnostics.contains(diagnostic) {
                diagnostics.push(diagnostic.clone());
            }
        }
        match diagnostics.is_empty() {
            true => Ok(()),
            false if has_only_table_errors => Err(FollowError::UnsupportedSource(diagnostics)),
            false => Err(FollowError::InvalidStatements(diagnostics)),
        }
    }

    /// All errors of every index. [`Self::validate_new_indexes`] returns only the first of each.
    pub fn list_diagnostics(&self) -> Vec<Diagnostic> {
        let mut diagnostics = Vec::new();
        for (statement, bound_index) in &self.indexes {
            let Err(BindError::Table(first_diagnostic) | BindError::Statement(first_diagnostic)) =
                bound_index
            else {
                continue;
            };
            diagnostics.push(first_diagnostic.clone());
            let Some(table) = find_table(self.catalog, statement) else { continue };
            diagnostics.extend(table.additional_diagnostics.iter().cloned());
            diagnostics.extend(check_row_security(self.options, table).err());
            diagnostics.extend(bind_columns(self.options, statement, table).err());
        }
        let mut seen_reasons = HashSet::new();
        diagnostics.retain(|diagnostic| seen_reasons.insert(diagnostic.reason.clone()));
        diagnostics
    }

    /// The tables that have an index to build.
    fn list_indexed_tables(&self) -> impl Iterator<Item = &'a SourceTable> {
        self.catalog
            .tables
            .iter()
            .filter(|table| self.list_bound_indexes(&table.name).next().is_some())
    }

    fn list_bound_indexes(
        &self,
        table: &TableName,
    ) -> impl Iterator<Item = (&'a IndexStatement, &BoundIndex)> {
        (self.statement_indexes.get(table).into_iter().flatten().map(|&index| &self.indexes[index]))
            .filter_map(|(statement, bound_index)| Some((*statement, bound_index.as_ref().ok()?)))
    }

    /// The tables that stay in the publication: all that the file names, even if blocked. A
    /// role that does not own a table could not add it back.
    pub fn list_published_tables(&self) -> Vec<TableName> {
        self.catalog.tables.iter().map(|table| table.name.clone()).collect()
    }

    pub fn list_unpublished_tables(&self) -> Vec<TableName> {
        self.list_indexed_tables()
            .filter(|table| table.membership.is_none())
            .map(|table| table.name.clone())
            .collect()
    }

    /// Whether the source can send, and the follower can read, every column in binary form.
    pub fn can_stream_binary(&self) -> bool {
        // A blocked table that is published is sent too.
        let published_tables =
            self.catalog.tables.iter().filter(|table| table.membership.is_some());
        let mut streamed_columns =
            published_tables.chain(self.list_indexed_tables()).flat_map(|table| &table.columns);
        streamed_columns.all(|column| column.ty.has_send_function())
            && self.list_indexed_tables().all(|table| {
                let stored_columns = self.list_stored_columns(table);
                stored_columns.iter().all(|&position| table.columns[position].ty.has_binary_codec())
            })
    }

    fn list_stored_columns(&self, table: &SourceTable) -> Vec<usize> {
        let has_all_columns = self.options.all_columns.contains(&table.name);
        let mut needed_columns: BTreeSet<usize> = list_row_key_columns(table).collect();
        needed_columns.extend(
            self.list_bound_indexes(&table.name)
                .flat_map(|(_, bound_index)| bound_index.get_columns()),
        );
        needed_columns
            .extend((0..table.columns.len()).filter(|&column_index| {
                has_all_columns && table.columns[column_index].is_streamed
            }));
        needed_columns.into_iter().collect()
    }

    /// `publish_errors` has the errors of the last attempt to add tables to the publication.
    pub fn build_target_schema(
        &self,
        publish_errors: &HashMap<TableName, Diagnostic>,
    ) -> TargetSchema {
        let unpublished_tables = self.list_unpublished_tables();
        let declared_indexes = self.indexes.iter().map(|(statement, bound_index)| {
            let definition = &statement.definition;
            let block_reason = match bound_index {
                Err(BindError::Statement(diagnostic) | BindError::Table(diagnostic)) => {
                    Some(diagnostic)
                }
                Ok(_) => (publish_errors.get(&definition.table))
                    .filter(|_| unpublished_tables.contains(&definition.table)),
            };
            DeclaredIndex {
                definition: definition.clone(),
                blocking_diagnostic: block_reason.cloned(),
            }
        });
        let tables = self.list_indexed_tables().filter_map(|table| {
            Some(TargetTable {
                membership: table.membership?,
                source: table.clone(),
                row_key: list_row_key_columns(table).collect(),
                columns: self.list_stored_columns(table),
                indexes: (self.list_bound_indexes(&table.name))
                    .map(|(statement, bound_index)| {
                        (statement.definition.clone(), bound_index.clone())
                    })
                    .collect(),
            })
        });
        TargetSchema {
            defaults: self.catalog.defaults.clone(),
            declared_indexes: declared_indexes.collect(),
            tables: tables.collect(),
        }
    }
}

fn list_row_key_columns(table: &SourceTable) -> impl Iterator<Item = usize> {
    let position = |name: &String| table.columns.iter().position(|column| column.name == *name);
    table.row_key.iter().flatten().filter_map(position)
}

fn bind_index(
    options: &Options,
    statement: &IndexStatement,
    catalog: &Catalog,
) -> Result<BoundIndex, BindError> {
    let Some(table) = find_table(catalog, statement) else {
        let diagnostic = describe_missing_table(statement, catalog);
        return Err(BindError::Statement(add_file_path(options, diagnostic)));
    };
    if let Err(diagnostic) = &table.row_key {
        return Err(BindError::Table(diagnostic.clone()));
    }
    check_row_security(options, table).map_err(BindError::Table)?;
    bind_columns(options, statement, table).map_err(BindError::Statement)
}

fn find_table<'a>(catalog: &'a Catalog, statement: &IndexStatement) -> Option<&'a SourceTable> {
    catalog.tables.iter().find(|table| table.name == statement.definition.table)
}

fn describe_missing_table(statement: &IndexStatement, catalog: &Catalog) -> Diagnostic {
    let IndexDefinition { name, table, .. } = &statement.definition;
    let (line, index) = (statement.line, display_identifier(name));
    let remedy = match catalog.defaults.same_name_relations.iter().find(|it| it.name == table.name)
    {
        Some(same_name_table) => {
            format!(
                "write {same_name_table} in the indexes file if that is the table, or create {table}"
            )
        }
        None => "create the table, or correct or remove the statement in the indexes file; a name \
                 with no schema means `public`, and one with capitals needs double quotes"
            .to_owned(),
    };
    Diagnostic::new(format!("line {line}: index {index}: table {table} does not exist"), remedy)
}

fn check_row_security(options: &Options, table: &SourceTable) -> Result<(), Diagnostic> {
    let name = &table.name;
    if !table.has_row_security || options.allow_row_security.contains(name) {
        return Ok(());
    }
    Err(Diagnostic::new(
        format!("table {name} has row-level security, and lookups would bypass its policies"),
        format!(
            "add {name} to `allow_row_security` if every reader may see all of its rows; a \
             running follower needs a restart to read the setting"
        ),
    ))
}

fn bind_columns(
    options: &Options,
    statement: &IndexStatement,
    table: &SourceTable,
) -> Result<BoundIndex, Diagnostic> {
    statement.bind(&table.columns).map_err(|error| add_file_path(options, error.to_diagnostic()))
}
