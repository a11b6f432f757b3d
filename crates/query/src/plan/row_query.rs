//! The clauses of a `SELECT` on a table, typed in the order in which Postgres types them.

use outrigger_index::definition::KeyPart;
use outrigger_value::budget::check_budget;
use outrigger_value::{Expr, Order};

use super::offset_limit::OffsetLimit;
use super::result_column::ResultColumn;
use super::scope::TableScope;
use crate::error::{Result, make_syntax_error};
use crate::syntax::{Node, OrderItem, Select, SelectItem};
use crate::typing::{TypeChecker, normalize_number};
use outrigger_pg::{ClientError, SqlState};

pub struct RowQuery {
    pub columns: Vec<ResultColumn>,
    /// One for each column.
    pub values: Vec<Expr>,
    pub filter: Expr,
    pub order: Vec<KeyPart>,
    pub offset_limit: OffsetLimit,
}

impl RowQuery {
    pub fn new(
        select: &Select,
        scope: TableScope<'_>,
        type_checker: &mut TypeChecker<'_>,
    ) -> Result<RowQuery> {
        let (mut columns, mut values) = (Vec::new(), Vec::new());
        for item in &select.items {
            match item {
                SelectItem::Wildcard { qualifier } => {
                    scope.check_qualifier(qualifier)?;
                    for column in &scope.table.source_columns {
                        let value = scope.resolve_column(&[], &column.name)?;
                        columns.push(ResultColumn {
                            name: column.name.clone(),
                            ty: value.get_result_type().clone(),
                        });
                        values.push(value);
                    }
                }
                SelectItem::Value { node, alias } => {
                    let value = type_checker.type_value(node, &|qualifier, name| {
                        scope.resolve_column(qualifier, name)
                    })?;
                    columns.push(ResultColumn::new(
                        node,
                        alias.as_deref(),
                        value.get_result_type().clone(),
                    ));
                    values.push(value);
                }
            }
            ResultColumn::check_count(columns.len())?;
        }
        let mut row_query =
            RowQuery { columns, values, ..RowQuery::from_filter(select, scope, type_checker)? };
        ResultColumn::check_count(select.order.len())?;
        for OrderItem { node, descending, nulls_first } in &select.order {
            let expr = match row_query.resolve_order_reference(node)? {
                Some(value) => value.clone(),
                None => type_checker
                    .type_value(node, &|qualifier, name| scope.resolve_column(qualifier, name))?,
            };
            // A reference to a result column clones its expression.
            check_budget()?;
            let order = Order { is_descending: *descending, nulls_first: *nulls_first };
            row_query.order.push(KeyPart { expr, order });
        }
        row_query.offset_limit = OffsetLimit::new(select, type_checker)?;
        Ok(row_query)
    }

    /// Types only the WHERE clause.
    pub fn from_filter(
        select: &Select,
        scope: TableScope<'_>,
        type_checker: &mut TypeChecker<'_>,
    ) -> Result<RowQuery> {
        let filter = match &select.filter {
            Some(node) => type_checker
                .type_condition(node, &|qualifier, name| scope.resolve_column(qualifier, name))?,
            None => Expr::new_boolean(true),
        };
        Ok(RowQuery {
            columns: Vec::new(),
            values: Vec::new(),
            filter,
            order: Vec::new(),
            offset_limit: OffsetLimit::default(),
        })
    }

    /// The value of the result column of this name.
    pub fn find_result_column(&self, name: &str) -> Result<Option<&Expr>> {
        let matching_columns =
            self.columns.iter().zip(&self.values).filter(|(column, _)| column.name == name);
        let mut values = matching_columns.map(|(_, value)| value);
        let first = values.next();
        if values.any(|other| Some(other) != first) {
            return Err(ClientError::new(
                SqlState::AMBIGUOUS_COLUMN,
                format!("\"{name}\" is ambiguous"),
            ));
        }
        Ok(first)
    }

    /// In ORDER BY, a number or a bare name means a result column.
    fn resolve_order_reference(&self, node: &Node) -> Result<Option<&Expr>> {
        match node {
            Node::Column { qualifier, name } if qualifier.is_empty() => {
                self.find_result_column(name)
            }
            Node::Number(digits) if let Ok(position) = normalize_number(digits).parse::<i32>() => {
                let index =
                    usize::try_from(position).ok().and_then(|position| position.checked_sub(1));
                index.and_then(|index| self.values.get(index)).map(Some).ok_or_else(|| {
                    let message = format!("ORDER BY position {position} is not in select list");
                    ClientError::new(SqlState::INVALID_COLUMN_REFERENCE, message)
                })
            }
            Node::Number(_) | Node::String(_) | Node::Null | Node::Boolean(_) => {
                Err(make_syntax_error("non-integer constant in ORDER BY"))
            }
            _ => Ok(None),
        }
    }
}
