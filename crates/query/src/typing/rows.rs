//! Expands comparisons of rows to comparisons of their fields.
//!
//! `(a, b) >= (x, y)` is `a > x OR (a = x AND b >= y)`, also where a field is NULL. So the planner
//! needs no rule for rows, and they work on indexes whose keys run in different directions.

use outrigger_value::{Comparison, Expr};

use crate::error::{Result, make_syntax_error, make_unsupported_error};
use crate::limits::{MAX_QUERY_BYTES, MAX_ROW_FIELDS};
use crate::syntax::{Node, join_items};

/// Types the comparison of two fields.
type CompareFields<'a> = &'a mut dyn FnMut(&Node, Comparison, &Node) -> Result<Expr>;

pub fn expand_row_comparison(
    left: &[Node],
    comparison: Comparison,
    right: &[Node],
    compare_fields: CompareFields<'_>,
) -> Result<Expr> {
    if left.len() != right.len() || left.is_empty() {
        return Err(make_syntax_error("unequal number of entries in row expressions"));
    }
    if left.len() > MAX_ROW_FIELDS {
        return Err(make_unsupported_error(format!("a row of more than {MAX_ROW_FIELDS} fields")));
    }
    if !left.iter().chain(right).all(Node::is_plain_value) {
        return Err(make_unsupported_error("a condition inside a row"));
    }
    let mut compare_field =
        |index: usize, comparison| compare_fields(&left[index], comparison, &right[index]);
    let strict_comparison = match comparison {
        Comparison::Lt | Comparison::LtEq => Comparison::Lt,
        Comparison::Gt | Comparison::GtEq => Comparison::Gt,
        Comparison::Eq | Comparison::NotEq => {
            let conditions = (0..left.len())
                .map(|index| compare_field(index, comparison))
                .collect::<Result<_>>()?;
            let join = if comparison == Comparison::Eq { Expr::build_and } else { Expr::build_or };
            return Ok(join(conditions)?);
        }
    };
    let mut branches = Vec::new();
    for last_index in 0..left.len() {
        let prefix_equalities = (0..last_index).map(|index| compare_field(index, Comparison::Eq));
        let mut conditions = prefix_equalities.collect::<Result<Vec<_>>>()?;
        conditions.push(compare_field(
            last_index,
            if last_index + 1 == left.len() { comparison } else { strict_comparison },
        )?);
        branches.push(Expr::build_and(conditions)?);
    }
    Ok(Expr::build_or(branches)?)
}

pub fn expand_row_in_list(
    fields: &[Node],
    items: &[Node],
    compare_fields: CompareFields<'_>,
) -> Result<Expr> {
    // The left side is copied for each item.
    if join_items(fields, ",").len() * items.len() > MAX_QUERY_BYTES {
        return Err(make_unsupported_error(format!(
            "an IN list of rows that expands to more than {MAX_QUERY_BYTES} bytes"
        )));
    }
    let compare_item = |item: &Node| match item {
        Node::Row(item) => expand_row_comparison(fields, Comparison::Eq, item, compare_fields),
        _ => Err(make_unsupported_error("IN between a row and a value that is not one")),
    };
    Ok(Expr::build_or(items.iter().map(compare_item).collect::<Result<_>>()?)?)
}
