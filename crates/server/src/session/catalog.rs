//! Answers the queries that drivers send to `pg_type`. Only a whole statement is recognized, and
//! any other query on a catalog is refused.

mod driver_queries;
mod pattern;
mod types;

use outrigger_index::metadata::Metadata;
use outrigger_pg::Oid;
use outrigger_query::ResultColumn;
use outrigger_value::{Datum, TextStyle, Type, TypeMetadata, Zone};

use self::driver_queries::{DRIVER_QUERIES, TypeQuery};
use self::pattern::{Argument, split_tokens};
use self::types::{CHAR_OID, TypeCatalog};
use super::result_set::ResultSet;
use crate::executor::Row;
use crate::refusal::Result;
use crate::settings::Settings;

/// Longer than any statement in [`DRIVER_QUERIES`].
const MAX_STATEMENT_BYTES: usize = 16 << 10;

/// A statement that matches one of [`DRIVER_QUERIES`].
pub struct CatalogQuery {
    query: &'static TypeQuery,
    argument: Argument,
}

pub fn recognize_query(sql: &str) -> Option<CatalogQuery> {
    let mentions_catalog_table =
        || ["pg_type", "pg_enum", "pg_attribute"].iter().any(|it| sql.contains(it));
    if sql.len() > MAX_STATEMENT_BYTES || !sql.contains("pg_") || !mentions_catalog_table() {
        return None;
    }
    let tokens = split_tokens(sql);
    DRIVER_QUERIES.iter().find_map(|query| {
        Some(CatalogQuery { query, argument: query.pattern.match_tokens(&tokens)? })
    })
}

impl CatalogQuery {
    pub fn get_parameter_types(&self, parameter_types: &[Oid]) -> Vec<Type> {
        let declared_type = parameter_types.first().and_then(|&oid| Type::from_oid(oid));
        let ty = declared_type.or_else(|| Type::from_sql_name(self.query.parameter_type));
        ty.filter(|_| self.argument == Argument::Parameter).into_iter().collect()
    }

    pub fn describe_columns(&self) -> Vec<ResultColumn> {
        let char_metadata = TypeMetadata { oid: CHAR_OID, size: 1, ..TypeMetadata::default() };
        self.build_columns(&Type::from_metadata(&char_metadata))
    }

    fn build_columns(&self, char_type: &Type) -> Vec<ResultColumn> {
        let columns = self.query.columns.split_whitespace().filter_map(|it| it.split_once(':'));
        let resolve_type = |name| Type::from_sql_name(name).unwrap_or_else(|| char_type.clone());
        columns
            .map(|(name, type_name)| ResultColumn {
                name: name.into(),
                ty: resolve_type(type_name),
            })
            .collect()
    }

    pub fn execute_query(
        &self,
        parameter: Option<(&Type, Datum<'_>)>,
        metadata: &Metadata,
        settings: &Settings,
    ) -> Result<ResultSet> {
        let columns = self.build_columns(&Type::text());
        let mut argument = Vec::new();
        match (parameter, &self.argument) {
            (Some((ty, Some(value))), _) => {
                ty.write_text(value, &TextStyle::default(), &mut argument)?
            }
            (Some((_, None)), _) => {
                return Ok(ResultSet::Local { rows: [].into(), columns, tag: None });
            }
            (None, Argument::Literal(text)) => argument.extend(text.bytes()),
            (None, _) => {}
        }
        let parse_value = |(text, column): (Option<String>, &ResultColumn)| {
            let (Some(text), mut value) = (text, Vec::new()) else { return Ok(None) };
            column.ty.read_input(text.as_bytes(), &Zone::new_utc(), &mut value)?;
            Ok(Some(value))
        };
        let types = TypeCatalog::new(&metadata.defaults.names, settings);
        let rows = (self.query.build_rows)(&types, &String::from_utf8_lossy(&argument))?;
        let rows = rows
            .into_iter()
            .map(|row| row.into_iter().zip(&columns).map(parse_value).collect::<Result<Row>>());
        Ok(ResultSet::Local { rows: rows.collect::<Result<_>>()?, columns, tag: None })
    }
}
