//! Resolves the table and column names of a lookup.

use outrigger_index::catalog::Column;
use outrigger_index::schema::Table;
use outrigger_pg::names::TableName;
use outrigger_value::Expr;

use super::context::PlanContext;
use crate::error::{Result, make_unsupported_error};
use crate::syntax::{join_items, quote_identifier};
use crate::typing::{SearchPath, make_undefined_column_error};
use outrigger_pg::{ClientError, SqlState};

/// The table that a name in FROM means, whether or not it is followed.
pub fn resolve_table(name_parts: &[String], context: &PlanContext<'_>) -> Result<TableName> {
    let PlanContext { metadata, search_path, user, .. } = *context;
    let name = match name_parts {
        [name] => name,
        [schema, name] => return Ok(TableName::new(schema, name)),
        [database, schema, name] if *database == metadata.defaults.database => {
            return Ok(TableName::new(schema, name));
        }
        _ => return Err(make_unsupported_error("reading another database")),
    };
    let schemas = SearchPath::new(search_path, user).list_schemas();
    let mut candidates = schemas.map(|schema| TableName::new(schema, name));
    let is_declared = |table: &TableName| {
        metadata.schema.iter_definitions().any(|candidate| candidate.table == *table)
    };
    let is_existing = |table: &TableName| {
        metadata.defaults.same_name_relations.contains(table)
            || metadata.schema.get_table(table).is_some()
    };
    let declared_table = candidates.clone().find(is_declared);
    match (candidates.clone().find(is_existing), declared_table) {
        (Some(first_table), Some(shadowed_table))
            if !is_declared(&first_table) && is_existing(&shadowed_table) =>
        {
            let message =
                format!("{} means {first_table}, which is not followed", quote_identifier(name));
            Err(ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(format!(
                "Write {shadowed_table}, or put its schema first in search_path."
            )))
        }
        (Some(table), _) | (None, Some(table)) => Ok(table),
        // The name is unknown, so return the most likely table, for the error message.
        (None, None) => {
            let is_ordinary = |candidate: &TableName| {
                !matches!(&*candidate.schema, "pg_catalog" | "pg_temp" | "")
            };
            let non_user_table = candidates
                .clone()
                .find(|candidate| is_ordinary(candidate) && candidate.schema != user);
            non_user_table.or_else(|| candidates.find(is_ordinary)).ok_or_else(|| {
                let message = format!("relation \"{name}\" does not exist");
                ClientError::new(SqlState::UNDEFINED_TABLE, message)
            })
        }
    }
}

/// A table's columns. Those that are not stored get positions after the stored ones, so that a
/// lookup is type-checked in full before it is refused for reading them.
#[derive(Clone, Copy)]
pub struct TableScope<'a> {
    pub table: &'a Table,
    pub alias: Option<&'a str>,
}

impl TableScope<'_> {
    pub fn resolve_column(&self, qualifier: &[String], name: &str) -> Result<Expr> {
        self.check_qualifier(qualifier)?;
        let table = self.table;
        if let Some(position) = table.find_column(name) {
            return Ok(Expr::new_column(position, table.columns[position].column.ty.clone()));
        }
        match table.source_columns.iter().position(|column| column.name == name) {
            Some(index) => Ok(Expr::new_column(
                table.columns.len() + index,
                table.source_columns[index].ty.clone(),
            )),
            None if matches!(name, "ctid" | "xmin" | "xmax" | "cmin" | "cmax" | "tableoid") => {
                Err(make_unsupported_error(format!("the system column {name}")))
            }
            None if name == self.alias.unwrap_or(&table.name.name) => {
                Err(make_unsupported_error("a whole row as a value"))
            }
            None => Err(make_undefined_column_error(name)),
        }
    }

    pub fn check_qualifier(&self, qualifier: &[String]) -> Result<()> {
        let TableName { schema, name } = &self.table.name;
        match (qualifier, self.alias) {
            ([], _) => Ok(()),
            ([table], alias) if table == alias.unwrap_or(name) => Ok(()),
            ([qualifier_schema, table], None) if (qualifier_schema, table) == (schema, name) => {
                Ok(())
            }
            ([_, _, _], None) => Err(make_unsupported_error("a database in the name of a column")),
            _ => Err(make_missing_from_entry_error(qualifier)),
        }
    }
}

pub fn make_missing_from_entry_error(qualifier: &[String]) -> ClientError {
    let message = format!("missing FROM-clause entry for table \"{}\"", join_items(qualifier, "."));
    ClientError::new(SqlState::UNDEFINED_TABLE, message)
}

/// The columns by the positions that [`TableScope`] gives them.
pub fn list_columns_by_position(table: &Table) -> impl Iterator<Item = &Column> {
    table.columns.iter().map(|stored_column| &stored_column.column).chain(&table.source_columns)
}
