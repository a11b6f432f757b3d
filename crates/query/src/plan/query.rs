//! A lookup with its names resolved and its types checked, before a path is chosen.
//!
//! Every lookup reads *rows* of one table, and either returns them or aggregates them into one row:
//!
//! ```text
//! SELECT columns    FROM table WHERE … ORDER BY … LIMIT …
//! SELECT aggregates FROM table WHERE …
//! SELECT aggregates FROM (rows) AS alias
//! SELECT EXISTS (rows)
//! SELECT constants  WHERE EXISTS (rows)
//! ```

use std::sync::Arc;

use outrigger_index::definition::KeyPart;
use outrigger_index::schema::Table;
use outrigger_value::Expr;

use super::aggregates::{
    MinMaxEnds, find_min_max_key, is_aggregate, type_aggregates, type_subquery_aggregates,
};
use super::context::BindArguments;
use super::offset_limit::OffsetLimit;
use super::order::remove_redundant_keys;
use super::result_column::ResultColumn;
use super::row_query::RowQuery;
use super::scan::{Aggregate, ScanOutput};
use super::scope::TableScope;
use crate::error::{Result, make_unsupported_error};
use crate::syntax::{FromClause, Node, Relation, Select, SelectItem};
use crate::typing::{NO_COLUMNS, TypeChecker};

#[derive(Clone, Debug)]
pub struct TypedQuery {
    pub filter: Expr,
    /// The significant sort keys. With `min_max_ends`, an order that is useful but not required.
    pub order: Vec<KeyPart>,
    pub min_max_ends: Option<MinMaxEnds>,
    pub offset_limit: OffsetLimit,
    pub output: Arc<ScanOutput>,
    /// The OFFSET and LIMIT on the single row of aggregates.
    pub aggregate_offset_limit: OffsetLimit,
    /// Whether the first row determines the result.
    pub is_existence_check: bool,
}

/// The `SELECT` that names the table, and that name.
pub fn find_table_select(select: &Select) -> Result<(&Select, &[String])> {
    let inner = match (
        select
            .get_where_exists_subquery()
            .or(select.get_exists_subquery().map(|exists_query| exists_query.0)),
        &select.from,
    ) {
        (Some(inner), _) => inner,
        (None, Some(FromClause { relation: Relation::Subquery(inner), .. })) => inner,
        _ => select,
    };
    match &inner.from {
        Some(FromClause { relation: Relation::Table(name), .. }) => Ok((inner, name)),
        _ => Err(make_unsupported_error("a subquery that does not read one table")),
    }
}

impl TypedQuery {
    pub fn new(
        select: &Select,
        table: &Table,
        type_checker: &mut TypeChecker<'_>,
    ) -> Result<(TypedQuery, Vec<ResultColumn>)> {
        let (inner, _) = find_table_select(select)?;
        let scope =
            TableScope { table, alias: inner.from.as_ref().and_then(|item| item.alias.as_deref()) };
        let is_nested = !std::ptr::eq(inner, select);
        if !is_nested && !select.items.iter().any(is_aggregate) {
            let RowQuery { columns, values, filter, order, offset_limit } =
                RowQuery::new(select, scope, type_checker)?;
            let order = remove_redundant_keys(order, &filter, table)?;
            let output = Arc::new(ScanOutput::Rows(values));
            let aggregate_offset_limit = OffsetLimit::default();
            return Ok((
                TypedQuery {
                    filter,
                    order,
                    min_max_ends: None,
                    offset_limit,
                    output,
                    aggregate_offset_limit,
                    is_existence_check: false,
                },
                columns,
            ));
        }

        // One row has no order, but Postgres checks the clause all the same.
        if !select.order.iter().all(|key| matches!(&key.node, Node::Number(it) if it == "1")) {
            return Err(make_unsupported_error("ORDER BY on the result of an aggregate"));
        }
        if select.get_where_exists_subquery().is_some() {
            let (values, columns) = type_constants(select, type_checker)?;
            let (row_query, exists) = (
                RowQuery::new(inner, scope, type_checker)?,
                Aggregate::Exists { is_negated: false },
            );
            let query = TypedQuery::from_aggregates(
                row_query,
                vec![exists],
                OffsetLimit::new(select, type_checker)?,
                table,
            )?;
            return Ok((
                TypedQuery { output: Arc::new(ScanOutput::Rows(values)), ..query },
                columns,
            ));
        }
        let (row_query, (aggregates, columns)) = if is_nested {
            type_subquery_aggregates(
                select,
                RowQuery::new(inner, scope, type_checker)?,
                type_checker,
            )?
        } else {
            let aggregate_list = type_aggregates(
                select,
                &|qualifier, name| scope.resolve_column(qualifier, name),
                type_checker,
            )?;
            (RowQuery::from_filter(select, scope, type_checker)?, aggregate_list)
        };
        Ok((
            TypedQuery::from_aggregates(
                row_query,
                aggregates,
                OffsetLimit::new(select, type_checker)?,
                table,
            )?,
            columns,
        ))
    }

    fn from_aggregates(
        row_query: RowQuery,
        aggregates: Vec<Aggregate>,
        aggregate_offset_limit: OffsetLimit,
        table: &Table,
    ) -> Result<TypedQuery> {
        let RowQuery { mut filter, mut order, offset_limit, .. } = row_query;
        // ORDER BY decides which rows OFFSET and LIMIT select, but not how many.
        if offset_limit.is_unbounded()
            || aggregates
                .iter()
                .all(|item| item.get_argument().is_none_or(|item| !item.has_column_reference()))
        {
            order.clear();
        }
        let mut min_max_ends = None;
        if let Some((key, ends)) =
            find_min_max_key(&aggregates).filter(|_| offset_limit.is_unbounded())
        {
            filter = Expr::build_and(vec![filter, key.expr.clone().build_is_null()?.build_not()?])?;
            order = vec![key];
            min_max_ends = Some(ends);
        }
        let order = remove_redundant_keys(order, &filter, table)?;
        let is_existence_check = matches!(aggregates[..], [Aggregate::Exists { .. }]);
        let output = Arc::new(ScanOutput::Aggregates(aggregates));
        Ok(TypedQuery {
            filter,
            order,
            min_max_ends,
            offset_limit,
            output,
            aggregate_offset_limit,
            is_existence_check,
        })
    }

    /// Whether a scan in the right order could stop early.
    pub fn can_stop_early(&self) -> bool {
        self.offset_limit.has_limit() || self.min_max_ends.is_some()
    }

    pub fn list_expressions(&self) -> impl Iterator<Item = &Expr> {
        let keys = self.order.iter().map(|key| &key.expr);
        self.output.list_expressions().chain([&self.filter]).chain(keys)
    }

    /// Binds every expression except those of OFFSET and LIMIT.
    pub fn bind(&self, arguments: BindArguments<'_>) -> Result<TypedQuery> {
        let key =
            |key: &KeyPart| Ok(KeyPart { expr: arguments.bind(&key.expr)?, order: key.order });
        Ok(TypedQuery {
            filter: arguments.bind(&self.filter)?,
            order: self.order.iter().map(key).collect::<Result<_>>()?,
            min_max_ends: self.min_max_ends,
            offset_limit: self.offset_limit.clone(),
            output: Arc::new(self.output.map_expressions(|expr| arguments.bind(expr))?),
            aggregate_offset_limit: self.aggregate_offset_limit.clone(),
            is_existence_check: self.is_existence_check,
        })
    }
}

fn type_constants(
    select: &Select,
    type_checker: &mut TypeChecker<'_>,
) -> Result<(Vec<Expr>, Vec<ResultColumn>)> {
    ResultColumn::check_count(select.items.len())?;
    let typed_items = select.items.iter().map(|item| {
        let SelectItem::Value { node, alias } = item else {
            return Err(make_unsupported_error("SELECT * with no table"));
        };
        let value = type_checker.type_value(node, NO_COLUMNS)?;
        let column = ResultColumn::new(node, alias.as_deref(), value.get_result_type().clone());
        Ok((value, column))
    });
    typed_items.collect()
}
