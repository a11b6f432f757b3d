//! Builds a column's type from the rows of `pg_type` and `pg_collation`.

use std::collections::HashMap;
use std::sync::Arc;

use outrigger_pg::Oid;
use outrigger_value::{
    CaseMap, CaseProbe, CollationMetadata, DatabaseMetadata, Type, TypeMetadata,
};

use super::rows::{AttributeRow, CatalogRows, TypeRow};
use crate::error::SourceError;
use crate::sql::SqlConnection;

const DEFAULT_COLLATION: Oid = Oid(100);
const TEXT: tokio_postgres::types::Type = tokio_postgres::types::Type::TEXT;

pub(super) struct TypeResolver<'a> {
    rows: HashMap<Oid, &'a TypeRow>,
    /// Replaces the metadata of the row for `money`, if a column has that type.
    money: Option<TypeMetadata>,
    collations: HashMap<Oid, CollationMetadata>,
    database: Arc<DatabaseMetadata>,
}

impl<'a> TypeResolver<'a> {
    pub async fn new(sql: &SqlConnection, catalog: &'a CatalogRows) -> Result<Self, SourceError> {
        let measure_collation = async |oid, name: &str, metadata: &CollationMetadata| {
            let case = match catalog.encoding.as_str() {
                "UTF8" if !metadata.has_ascii_case() => sql.get_case_map(oid, name).await?,
                _ => None,
            };
            Ok::<_, SourceError>(CollationMetadata { case_map: case, ..metadata.clone() })
        };
        let mut collations = HashMap::new();
        for row in &catalog.collations {
            collations.insert(
                row.oid,
                measure_collation(row.oid, &row.qualified_name, &row.metadata).await?,
            );
        }
        let collation =
            measure_collation(DEFAULT_COLLATION, "\"default\"", &catalog.default_collation).await?;
        let rows: HashMap<_, _> = catalog.types.iter().map(|row| (row.metadata.oid, row)).collect();
        let money = match rows.get(&Oid::MONEY) {
            Some(row) => Some(sql.describe_money(&row.metadata).await?),
            None => None,
        };
        Ok(TypeResolver {
            rows,
            money,
            collations,
            database: Arc::new(DatabaseMetadata { encoding: catalog.encoding.clone(), collation }),
        })
    }

    pub fn resolve_column_type(&self, column: &AttributeRow) -> Result<Type, SourceError> {
        Ok(Type::from_metadata(&TypeMetadata {
            collation: self.collations.get(&column.collation).cloned(),
            ..self.resolve_type((column.type_oid, column.typmod))?
        }))
    }

    /// An array's modifier is that of its elements.
    fn resolve_type(&self, (oid, typmod): (Oid, i32)) -> Result<TypeMetadata, SourceError> {
        let row =
            self.rows.get(&oid).ok_or_else(|| SourceError::Protocol(format!("no type {oid}")))?;
        let resolve_boxed = |inner: Option<_>| {
            inner.map(|inner| self.resolve_type(inner).map(Box::new)).transpose()
        };
        Ok(TypeMetadata {
            typmod,
            base: resolve_boxed(row.base)?,
            element: resolve_boxed(row.element.map(|element| (element, typmod)))?,
            component_types: row
                .components
                .iter()
                .map(|component| self.resolve_type(*component))
                .collect::<Result<_, _>>()?,
            database: self.database.clone(),
            ..self.money.as_ref().filter(|_| oid == Oid::MONEY).unwrap_or(&row.metadata).clone()
        })
    }
}

impl SqlConnection {
    async fn get_case_map(
        &self,
        oid: Oid,
        collation: &str,
    ) -> Result<Option<CaseMap>, SourceError> {
        if let Some(cached_map) = self.catalog_cache.case_maps.lock().get(&oid) {
            return Ok(cached_map.clone());
        }
        let map = match self.measure_case_map(collation).await {
            Err(error) if error.is_transient() => return Err(error),
            // The role lacks USAGE on the collation's schema, or the server lacks its locale.
            result => result.ok().flatten(),
        };
        self.catalog_cache.case_maps.lock().insert(oid, map.clone());
        Ok(map)
    }

    async fn measure_case_map(&self, collation: &str) -> Result<Option<CaseMap>, SourceError> {
        // `other_characters` is long and is usually unchanged, in which case NULL is returned for
        // it.
        let query = format!(
            "SELECT lower($1 COLLATE {collation}), nullif(lower($2 COLLATE {collation}) COLLATE \"C\", $2),
                    upper($1 COLLATE {collation}), nullif(upper($2 COLLATE {collation}) COLLATE \"C\", $2)"
        );
        let CaseProbe { letters, other_characters: others } = CaseMap::get_probe();
        let parameters = [(&letters as _, TEXT), (&others as _, TEXT)];
        let row = self.get_client().query_typed_one(&query, &parameters).await?;
        let get_result = |index: usize| {
            let others = row.try_get::<_, Option<&str>>(index + 1)?.unwrap_or(others);
            Ok::<_, SourceError>(CaseProbe {
                letters: row.try_get(index)?,
                other_characters: others,
            })
        };
        let Some(map) = CaseMap::from_probe(get_result(0)?, get_result(2)?) else {
            return Ok(None);
        };
        let Some(words) = map.build_sigma_probe() else { return Ok(Some(map)) };
        let query = format!("SELECT lower($1 COLLATE {collation})");
        let row = self.get_client().query_typed_one(&query, &[(&words as _, TEXT)]).await?;
        Ok(map.with_sigma_contexts(row.try_get(0)?))
    }
}
