//! Types the aggregates of a select list.

use outrigger_index::definition::KeyPart;
use outrigger_pg::{ClientError, SqlState};
use outrigger_value::budget::check_budget;
use outrigger_value::{Kind, Order, Type};

use super::result_column::ResultColumn;
use super::row_query::RowQuery;
use super::scan::Aggregate;
use super::scope::make_missing_from_entry_error;
use crate::error::{Result, make_unsupported_error};
use crate::syntax::{Node, Select, SelectItem};
use crate::typing::{ColumnResolver, TypeChecker, make_undefined_column_error};

/// How many ends of an order `min` and `max` read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MinMaxEnds {
    One,
    Both,
}

pub type AggregateList = (Vec<Aggregate>, Vec<ResultColumn>);

pub fn type_subquery_aggregates(
    select: &Select,
    row_query: RowQuery,
    type_checker: &mut TypeChecker<'_>,
) -> Result<(RowQuery, AggregateList)> {
    if select.filter.is_some() {
        return Err(make_unsupported_error("WHERE outside a subquery"));
    }
    if let (Some((_, negated)), [SelectItem::Value { node, alias }]) =
        (select.get_exists_subquery(), &select.items[..])
    {
        let column = ResultColumn::new(node, alias.as_deref(), Type::bool());
        return Ok((row_query, (vec![Aggregate::Exists { is_negated: negated }], vec![column])));
    }
    let alias = select.from.as_ref().and_then(|from| from.alias.as_ref());
    let scope: ColumnResolver<'_> = &|qualifier, name| {
        if !qualifier.is_empty() && !qualifier.iter().eq(alias) {
            return Err(make_missing_from_entry_error(qualifier));
        }
        row_query
            .find_result_column(name)?
            .cloned()
            .ok_or_else(|| make_undefined_column_error(name))
    };
    let aggregate_list = type_aggregates(select, scope, type_checker)?;
    Ok((row_query, aggregate_list))
}

pub fn is_aggregate(item: &SelectItem) -> bool {
    match item {
        SelectItem::Value { node: Node::Call(name, _), .. } => {
            matches!(&**name, "count" | "min" | "max")
        }
        _ => matches!(item, SelectItem::Value { node: Node::CountRows, .. }),
    }
}

pub fn type_aggregates(
    select: &Select,
    scope: ColumnResolver<'_>,
    type_checker: &mut TypeChecker<'_>,
) -> Result<AggregateList> {
    ResultColumn::check_count(select.items.len())?;
    if !select.items.iter().any(is_aggregate) {
        return Err(make_unsupported_error("a subquery in FROM with no aggregate over it"));
    }
    let typed_items = select.items.iter().map(|item| match item {
        SelectItem::Value { node, alias } if is_aggregate(item) => {
            let (aggregate, ty) = type_aggregate(node, scope, type_checker)?;
            Ok((aggregate, ResultColumn::new(node, alias.as_deref(), ty)))
        }
        SelectItem::Value { node: Node::Column { name, .. }, .. } => {
            let message = format!("column \"{name}\" must be used in an aggregate function");
            Err(ClientError::new(SqlState::GROUPING_ERROR, message))
        }
        _ => Err(make_unsupported_error("a result with both aggregates and other values")),
    });
    typed_items.collect()
}

fn type_aggregate(
    node: &Node,
    scope: ColumnResolver<'_>,
    type_checker: &mut TypeChecker<'_>,
) -> Result<(Aggregate, Type)> {
    let Node::Call(name, arguments) = node else {
        return Ok((Aggregate::Count(None), Type::int8()));
    };
    let [argument] = &arguments[..] else {
        return Err(make_unsupported_error(format!("{name}() with {} arguments", arguments.len())));
    };
    let argument = type_checker.type_value(argument, scope)?;
    // A reference to a subquery's column clones its expression.
    check_budget()?;
    type_checker.check_overloads(&[name], &[argument.get_result_type()])?;
    if name == "count" {
        return Ok((Aggregate::Count(Some(argument)), Type::int8()));
    }
    let argument_type = argument.get_result_type();
    type_checker.require_citext_operators(argument_type)?;
    argument_type.require_order()?;
    let ty = match argument_type.get_kind() {
        Kind::Varchar | Kind::Name => Type::text(),
        Kind::Cidr => Type::inet(),
        Kind::Bool | Kind::Uuid | Kind::Bytea => {
            return Err(make_unsupported_error(format!("{name}({argument_type})")));
        }
        _ => argument_type.to_base_type(),
    };
    let argument = argument.cast_to(&ty)?;
    Ok((if name == "min" { Aggregate::Min(argument) } else { Aggregate::Max(argument) }, ty))
}

/// The order whose ends hold the answer, if all the aggregates are min or max of one value.
pub fn find_min_max_key(aggregates: &[Aggregate]) -> Option<(KeyPart, MinMaxEnds)> {
    let value = aggregates.first()?.get_argument().filter(|value| value.has_column_reference())?;
    let (mut has_min, mut has_max) = (false, false);
    for aggregate in aggregates {
        match aggregate {
            Aggregate::Min(argument) if argument.is_equivalent(value) => has_min = true,
            Aggregate::Max(argument) if argument.is_equivalent(value) => has_max = true,
            _ => return None,
        }
    }
    let order = if has_min { Order::ASCENDING } else { Order::DESCENDING };
    let ends = if has_min && has_max { MinMaxEnds::Both } else { MinMaxEnds::One };
    Some((KeyPart { expr: value.clone(), order }, ends))
}
