//! Builds the SQL statements of one read.

use std::ops::Range;

use outrigger_index::catalog::Column;
use outrigger_pg::names::quote_identifier;
use outrigger_value::TextStyle;
use postgres_protocol::escape::escape_literal;

use super::request::{LeafReadRequest, ReadError, Selection};
use crate::error::SourceError;
use crate::sql::{SET_MIN_LOCK_TIMEOUT, SqlConnection};

pub(super) struct ReadStatements {
    /// The relation that `copy_sql` reads: the leaf, or its partitioned table.
    pub relation: String,
    /// The leaf's partition constraint, if it is read through its table.
    pub partition_constraint: Option<String>,
    pub lock_sql: String,
    pub settings_sql: String,
    pub copy_sql: String,
}

/// A grant on a partitioned table does not extend to its leaves. A leaf without a grant is read
/// through the table, and its partition constraint lets the planner prune the other leaves.
const INACCESSIBLE_LEAF_BOUNDS_QUERY: &str = "
    SELECT CASE WHEN NOT has_table_privilege(oid, 'SELECT') OR row_security_active(oid)
                  OR NOT has_schema_privilege(relnamespace, 'USAGE')
           THEN coalesce(pg_get_partition_constraintdef(oid), 'true') END
    FROM pg_class WHERE oid = $1";

/// Each type's name, and the schema of its b-tree operators: an extension's operators are not in
/// this session's `search_path`.
const EQUALITY_OPERATORS_QUERY: &str = "
    SELECT format_type(type, -1), coalesce(
        (SELECT opcnamespace::regnamespace::text FROM pg_opclass
         WHERE opcintype = type AND opcdefault AND opcmethod = 403), 'pg_catalog')
    FROM unnest($1::oid[]) WITH ORDINALITY key (type, position) ORDER BY position";

impl SqlConnection {
    pub(super) async fn build_read_statements(
        &self,
        request: &LeafReadRequest<'_>,
    ) -> Result<ReadStatements, ReadError> {
        let partition_constraint = self.read_constraint_if_inaccessible(request).await?;
        let oid = request.leaf.oid;
        let relation =
            if partition_constraint.is_some() { request.table } else { &request.leaf.name }
                .to_quoted();
        let (filter, index_scan_setting) = match &request.selection {
            Selection::Range(range) => (format_range_filter(range), "off"),
            Selection::Keys { columns, keys } => {
                (self.build_key_filter(&relation, columns, keys).await?, "on")
            }
        };
        let mut lock_sql =
            format!("LOCK ONLY {relation} IN ACCESS SHARE MODE;{SET_MIN_LOCK_TIMEOUT}");
        let rows = match &partition_constraint {
            None => format!("ONLY {relation} stored WHERE {filter}"),
            Some(partition_constraint) => {
                // This call locks the leaf. LOCK would need a privilege on it.
                lock_sql += &format!("SELECT pg_get_partition_constraintdef({oid}::oid)");
                format!(
                    "{relation} stored WHERE tableoid = {oid}::oid AND ({partition_constraint}) AND ({filter})"
                )
            }
        };
        let timeout =
            request.timeout.map_or(0, |timeout| timeout.as_millis().clamp(1, i32::MAX as u128));
        let columns: Vec<_> = request.columns.iter().map(format_output_expression).collect();
        Ok(ReadStatements {
            relation,
            partition_constraint,
            lock_sql,
            settings_sql: format!(
                "SET LOCAL enable_indexscan = {index_scan_setting}; SET LOCAL enable_bitmapscan = {index_scan_setting}; \
                 SET LOCAL statement_timeout = {timeout}"
            ),
            copy_sql: format!(
                "COPY (SELECT {} FROM {rows}) TO STDOUT (FORMAT binary)",
                columns.join(", ")
            ),
        })
    }

    async fn read_constraint_if_inaccessible(
        &self,
        request: &LeafReadRequest<'_>,
    ) -> Result<Option<String>, ReadError> {
        if request.leaf.attachment_xmins.is_empty() {
            return Ok(None);
        }
        let statement = self.prepare_cached(INACCESSIBLE_LEAF_BOUNDS_QUERY).await?;
        // This locks the leaf, and then its ancestors.
        let row = self
            .run_in_transaction(
                SET_MIN_LOCK_TIMEOUT,
                self.get_client().query_opt(&statement, &[&request.leaf.oid.0]),
            )
            .await??;
        Ok(row.ok_or(ReadError::SchemaChanged)?.try_get(0)?)
    }

    async fn build_key_filter(
        &self,
        relation: &str,
        columns: &[Column],
        keys: &[Vec<Vec<u8>>],
    ) -> Result<String, SourceError> {
        let types: Vec<_> = columns.iter().map(|column| column.ty.get_oid().0).collect();
        let operator_rows = self.query_rows(EQUALITY_OPERATORS_QUERY, &[&types]).await?;
        let (mut comparisons, mut nulls) = (Vec::new(), Vec::new());
        for (number, (column, row)) in (1..).zip(columns.iter().zip(operator_rows)) {
            let (base_type, schema): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
            // A domain over an enum has no operators of its own.
            let is_domain = column.ty.get_declared_oid() != column.ty.get_oid();
            let cast = if is_domain { format!("::{base_type}") } else { String::new() };
            let name = quote_identifier(&column.name) + &cast;
            comparisons.push(format!("stored.{name} OPERATOR({schema}.=) row_keys.column{number}"));
            nulls.push(format!("(NULL::{relation}).{name}"));
        }
        // A first row that matches nothing gives the literals their types.
        let mut rows = vec![nulls.join(", ")];
        for key in keys {
            let literals =
                columns.iter().zip(key).map(|(column, datum)| format_literal(column, datum));
            rows.push(literals.collect::<Result<Vec<_>, _>>()?.join(", "));
        }
        let (rows, comparisons) = (rows.join("), ("), comparisons.join(" AND "));
        Ok(format!("EXISTS (SELECT FROM (VALUES ({rows})) row_keys WHERE {comparisons})"))
    }
}

fn format_literal(column: &Column, datum: &[u8]) -> Result<String, SourceError> {
    let mut text = Vec::new();
    column
        .ty
        .write_text(datum, &TextStyle::default(), &mut text)
        .map_err(SourceError::new_protocol_error)?;
    str::from_utf8(&text).map(escape_literal).map_err(SourceError::new_protocol_error)
}

fn format_range_filter(range: &Range<u64>) -> String {
    const MAX_TUPLE_ID: u64 = (1 << 48) - 1;
    let format_tid = |id: u64| {
        format!("'({},{})'::tid", id.min(MAX_TUPLE_ID) >> 16, id.min(MAX_TUPLE_ID) as u16)
    };
    format!("ctid >= {} AND ctid < {}", format_tid(range.start), format_tid(range.end))
}

/// `concat` calls the type's output function, as the stream does. A cast to text may not.
fn format_output_expression(column: &Column) -> String {
    let name = quote_identifier(&column.name);
    match column.ty.has_binary_codec() {
        true => name,
        false => format!("CASE WHEN num_nulls({name}) = 0 THEN concat({name}) END"),
    }
}
