//! Converts Postgres's `SelectStmt` node to [`Select`].

use pg_query::NodeEnum;
use pg_query::protobuf::{self, BoolExprType, LimitOption, SortByDir, SortByNulls, SubLinkType};

use super::expression::{convert_expression, increment_depth};
use super::parser::{ParserInput, get_node, read_names};
use super::tree::{FromClause, Node, OrderItem, Relation, Select, SelectItem};
use crate::error::{Result, make_unsupported_error, reject_unsupported};

/// `depth` is the number of levels above `node`.
pub fn convert_select(node: &NodeEnum, input: &ParserInput<'_>, depth: usize) -> Result<Select> {
    let depth = increment_depth(depth)?;
    let NodeEnum::SelectStmt(select) = node else {
        return Err(make_unsupported_error("a query that is not a SELECT"));
    };
    // With no `..`, a clause that a later Postgres adds is a compile error.
    let protobuf::SelectStmt {
        distinct_clause,
        into_clause,
        target_list,
        from_clause,
        where_clause,
        group_clause,
        group_distinct: _,
        having_clause,
        window_clause,
        values_lists,
        sort_clause,
        limit_offset,
        limit_count,
        limit_option: _,
        locking_clause,
        with_clause,
        op: _,
        all: _,
        larg,
        rarg: _,
    } = &**select;
    reject_unsupported(&[
        (with_clause.is_some(), "WITH"),
        (larg.is_some(), "a set operation"),
        (!values_lists.is_empty(), "VALUES"),
        (!distinct_clause.is_empty(), "DISTINCT"),
        (into_clause.is_some(), "INTO"),
        (from_clause.len() > 1, "JOIN"),
        (!group_clause.is_empty(), "GROUP BY"),
        (having_clause.is_some(), "HAVING"),
        (!window_clause.is_empty(), "WINDOW"),
        (select.limit_option() == LimitOption::WithTies, "WITH TIES"),
        (!locking_clause.is_empty(), "locking rows with FOR"),
    ])?;
    let convert_clause = |clause: &Option<Box<protobuf::Node>>| {
        clause.as_deref().map(|node| convert_exists_or_expression(node, input, depth)).transpose()
    };
    let items = target_list.iter().map(|item| convert_item(item, input, depth));
    let order = sort_clause.iter().map(|item| convert_order_item(item, input, depth));
    Ok(Select {
        items: items.collect::<Result<_>>()?,
        from: from_clause.first().map(|from| convert_from(from, input, depth)).transpose()?,
        filter: convert_clause(where_clause)?,
        order: order.collect::<Result<_>>()?,
        offset: convert_clause(limit_offset)?,
        // The grammar represents `LIMIT ALL` as NULL.
        limit: convert_clause(limit_count)?.filter(|limit| *limit != Node::Null),
    })
}

/// `[NOT] EXISTS` is supported only as a whole result column or clause.
fn convert_exists_or_expression(
    node: &protobuf::Node,
    input: &ParserInput<'_>,
    depth: usize,
) -> Result<Node> {
    match get_node(Some(node))? {
        NodeEnum::SubLink(link) if link.sub_link_type() == SubLinkType::ExistsSublink => {
            let subquery = get_node(link.subselect.as_deref())?;
            Ok(Node::Exists(Box::new(convert_select(subquery, input, increment_depth(depth)?)?)))
        }
        NodeEnum::BoolExpr(not)
            if let (BoolExprType::NotExpr, [operand]) = (not.boolop(), &not.args[..]) =>
        {
            let operand = convert_exists_or_expression(operand, input, increment_depth(depth)?)?;
            Ok(Node::Not(Box::new(operand)))
        }
        _ => convert_expression(Some(node), input, depth),
    }
}

fn convert_item(
    item: &protobuf::Node,
    input: &ParserInput<'_>,
    depth: usize,
) -> Result<SelectItem> {
    let NodeEnum::ResTarget(target) = get_node(Some(item))? else {
        return Err(make_unsupported_error("this form of result column"));
    };
    let value = target.val.as_deref().unwrap_or(item);
    let alias = match get_node(Some(value))? {
        NodeEnum::ColumnRef(column)
            if let Some((last, qualifier)) = column.fields.split_last()
                && let Some(NodeEnum::AStar(_)) = last.node =>
        {
            return Ok(SelectItem::Wildcard { qualifier: read_names(qualifier)? });
        }
        _ if !target.name.is_empty() => Some(target.name.clone()),
        // `-1::bigint` converts to the node of `(-1)::bigint`, but is not named after its type.
        NodeEnum::AExpr(operation) if operation.lexpr.is_none() => Some("?column?".to_owned()),
        _ => None,
    };
    Ok(SelectItem::Value { node: convert_exists_or_expression(value, input, depth)?, alias })
}

fn convert_from(
    from: &protobuf::Node,
    input: &ParserInput<'_>,
    depth: usize,
) -> Result<FromClause> {
    let (relation, alias) = match get_node(Some(from))? {
        NodeEnum::RangeVar(table) => {
            reject_unsupported(&[(!table.inh, "FROM ONLY")])?;
            let parts = [&table.catalogname, &table.schemaname, &table.relname].into_iter();
            (
                Relation::Table(parts.filter(|part| !part.is_empty()).cloned().collect()),
                &table.alias,
            )
        }
        NodeEnum::RangeSubselect(subquery) => {
            reject_unsupported(&[(subquery.lateral, "LATERAL")])?;
            let select = convert_select(get_node(subquery.subquery.as_deref())?, input, depth)?;
            (Relation::Subquery(Box::new(select)), &subquery.alias)
        }
        NodeEnum::RangeFunction(_) => return Err(make_unsupported_error("a function in FROM")),
        NodeEnum::RangeTableSample(_) => return Err(make_unsupported_error("TABLESAMPLE")),
        _ => return Err(make_unsupported_error("anything but a table in FROM")),
    };
    let renames_columns = alias.as_ref().is_some_and(|alias| !alias.colnames.is_empty());
    reject_unsupported(&[(renames_columns, "renaming columns in FROM")])?;
    Ok(FromClause { relation, alias: alias.as_ref().map(|alias| alias.aliasname.clone()) })
}

fn convert_order_item(
    item: &protobuf::Node,
    input: &ParserInput<'_>,
    depth: usize,
) -> Result<OrderItem> {
    match get_node(Some(item))? {
        NodeEnum::SortBy(key) if key.sortby_dir() != SortByDir::SortbyUsing => {
            let node = convert_expression(key.node.as_deref(), input, depth)?;
            Ok(build_order_item(node, key.sortby_dir(), key.sortby_nulls()))
        }
        _ => Err(make_unsupported_error("ORDER BY … USING")),
    }
}

pub fn build_order_item(node: Node, direction: SortByDir, nulls: SortByNulls) -> OrderItem {
    let descending = direction == SortByDir::SortbyDesc;
    let nulls_first = match nulls {
        SortByNulls::SortbyNullsFirst => true,
        SortByNulls::SortbyNullsLast => false,
        _ => descending,
    };
    OrderItem { node, descending, nulls_first }
}
