//! Binds an index statement to the current columns of its table.

use outrigger_index::catalog::Column;
use outrigger_index::definition::{BoundIndex, Btree, IndexKind, KeyPart};
use outrigger_index::search::is_reserved_field;
use outrigger_value::{Expr, Order, ValueError, Zone};

use super::error::DefinitionError;
use super::index_statement::{IndexMethod, IndexStatement};
use crate::error::{Result, make_unsupported_error};
use crate::syntax::{OrderItem, quote_identifier};
use crate::typing::{ColumnResolver, TypeChecker};
use outrigger_pg::{ClientError, SqlState};

impl IndexStatement {
    /// The column indexes in the result refer to `columns`.
    pub fn bind(&self, columns: &[Column]) -> std::result::Result<BoundIndex, DefinitionError> {
        (self.bind_columns(columns)).map_err(|error| {
            DefinitionError::new(error, Some(self.line), Some(&self.definition.name))
        })
    }

    fn bind_columns(&self, columns: &[Column]) -> Result<BoundIndex> {
        let scope: ColumnResolver<'_> = &|qualifier, name| {
            let table = &self.definition.table;
            if ![&table.name, &table.schema]
                .into_iter()
                .take(qualifier.len())
                .eq(qualifier.iter().rev())
            {
                return Err(make_unsupported_error(format!(
                    "reading the table {}",
                    qualifier.join(".")
                )));
            }
            let position = self.find_column_position(columns, name)?;
            Ok(Expr::new_column(position, columns[position].ty.clone()))
        };
        let mut type_checker = TypeChecker::new(columns, &[])?;
        let (mut keys, mut include) = (Vec::new(), Vec::new());
        for key in &self.keys {
            let expr =
                bind_without_session(type_checker.type_value(&key.node, scope)?, &self.method)?;
            match self.method {
                IndexMethod::Btree => keys.push(build_key_part(key, expr)?),
                IndexMethod::OpenSearch { .. } => include.extend(expr.as_column()),
            }
        }
        for name in &self.include {
            include.push(self.find_column_position(columns, name)?);
        }
        let mut included_names = include.iter().map(|&position| &columns[position].name);
        if let Some(name) =
            included_names.find(|name| self.method != IndexMethod::Btree && is_reserved_field(name))
        {
            let message = format!("OpenSearch reserves the field name {name}");
            return Err(ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                .with_hint("Take the column out of the list, or rename it."));
        }
        let kind = match self.method {
            IndexMethod::Btree => IndexKind::Btree(Btree { keys, include }),
            IndexMethod::OpenSearch { .. } => IndexKind::Search { columns: include },
        };
        let mut bound_index = BoundIndex { kind, predicate: None };
        if let Some(predicate) = &self.predicate {
            bound_index.predicate = Some(bind_without_session(
                type_checker.type_condition(predicate, scope)?,
                &self.method,
            )?);
        }
        Ok(bound_index)
    }

    fn find_column_position(&self, columns: &[Column], name: &str) -> Result<usize> {
        let (table, quoted_name) = (&self.definition.table, quote_identifier(name));
        match columns.iter().position(|column| column.name == name) {
            Some(position) if columns[position].is_streamed => Ok(position),
            Some(_) => Err(make_unstreamed_column_error(name)),
            None => {
                let similar_column =
                    columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
                let hint = match similar_column {
                    Some(similar_column) => {
                        format!("Write it as {}.", quote_identifier(&similar_column.name))
                    }
                    None => "Correct the name, add the column, or remove the index.".to_owned(),
                };
                let message = format!("table {table} has no column {quoted_name}");
                Err(ClientError::new(SqlState::UNDEFINED_COLUMN, message).with_hint(hint))
            }
        }
    }
}

pub fn make_unstreamed_column_error(column: &str) -> ClientError {
    let column = quote_identifier(column);
    let message = format!("column {column} is generated, and the source does not stream it");
    ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(
        "Use the expression that it is generated from. Postgres 18 streams STORED columns.",
    )
}

fn build_key_part(key: &OrderItem, expr: Expr) -> Result<KeyPart> {
    if let Err(cause) = expr.get_result_type().require_equality() {
        let message = format!("{} cannot be a key: {cause}", key.node);
        return Err(ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message)
            .with_hint("Take it out of the key. INCLUDE stores a column of any type."));
    }
    Ok(KeyPart {
        expr,
        order: Order { is_descending: key.descending, nulls_first: key.nulls_first },
    })
}

/// Folds `expr` to a form that depends on no parameter or session setting, as an index requires.
///
/// The local time zone database resolves a zone name in the literal of a btree index: a lookup
/// uses that index only if it implies the resulting constant. It would decide which rows a search
/// index contains, so there the name is refused.
fn bind_without_session(expr: Expr, method: &IndexMethod) -> Result<Expr> {
    if expr.has_parameters() {
        return Err(make_unsupported_error("a parameter in an index"));
    }
    if expr.is_bound() {
        return Ok(expr);
    }
    let empty_registry = (*method != IndexMethod::Btree).then(Default::default);
    let message = match expr.bind(&[], &Zone::new_unset(empty_registry.as_ref())) {
        Ok(bound_expr) => return Ok(bound_expr),
        Err(ValueError::NeedsTimeZone) => "a value depends on the session's time zone".to_owned(),
        Err(ValueError::UnknownTimeZone(name)) => {
            format!("the time zone name {name} is not supported in an opensearch index")
        }
        Err(error) => return Err(error.into()),
    };
    Err(ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(
        "Give each constant the type of its column, and write a timestamptz with a numeric offset, \
         as in '2030-01-01 00:00+01'.",
    ))
}
