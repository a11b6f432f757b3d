//! Everything that a client can observe of a query's result, in a form that can be compared.

use std::error::Error;

use bytes::BytesMut;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};

use super::queries::Query;
use crate::support::Client;

#[derive(Debug, PartialEq)]
pub struct QueryResult {
    parameter_oids: Vec<u32>,
    /// The name, the type and its modifier.
    columns: Vec<(String, u32, i32)>,
    /// In binary where there are parameters, and otherwise as text from a simple query.
    pub rows: Vec<Vec<Option<String>>>,
}

pub async fn run_query(
    client: &Client,
    query: &Query,
) -> Result<QueryResult, tokio_postgres::Error> {
    let statement = client.prepare(&query.sql).await?;
    let mut rows = if query.parameters.is_empty() {
        client.try_query_rows(&query.sql).await?
    } else {
        let parameters =
            Vec::from_iter(query.parameters.iter().map(|item| item.clone().map(RawValue)));
        let parameters = Vec::from_iter(parameters.iter().map(|item| item as &(dyn ToSql + Sync)));
        let read_cells = |row: &tokio_postgres::Row| {
            (0..row.len())
                .map(|index| row.get::<_, Option<RawValue>>(index).map(|raw| raw.0))
                .collect()
        };
        client.query(&statement, &parameters).await?.iter().map(read_cells).collect()
    };
    if !query.is_ordered {
        rows.sort();
    }
    let columns = statement
        .columns()
        .iter()
        .map(|item| (item.name().to_owned(), item.type_().oid(), item.type_modifier()));
    Ok(QueryResult {
        parameter_oids: statement.params().iter().map(Type::oid).collect(),
        columns: columns.collect(),
        rows,
    })
}

/// A value of any type, which is sent as text and received as escaped bytes.
#[derive(Debug)]
struct RawValue(String);

type BoxedError = Box<dyn Error + Sync + Send>;

impl ToSql for RawValue {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxedError> {
        out.extend_from_slice(self.0.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

impl FromSql<'_> for RawValue {
    fn from_sql(_: &Type, bytes: &[u8]) -> Result<Self, BoxedError> {
        Ok(RawValue(bytes.escape_ascii().to_string()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
