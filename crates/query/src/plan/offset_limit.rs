//! OFFSET and LIMIT.

use outrigger_value::{Datum, Expr, Kind, Op, Type};

use super::context::BindArguments;
use crate::error::Result;
use crate::syntax::{Node, Select};
use crate::typing::{NO_COLUMNS, TypeChecker};
use outrigger_pg::{ClientError, SqlState};

/// Each is an integer expression that references no column.
#[derive(Clone, Debug, Default)]
pub struct OffsetLimit {
    offset: Option<Expr>,
    limit: Option<Expr>,
}

impl OffsetLimit {
    pub fn new(select: &Select, type_checker: &mut TypeChecker<'_>) -> Result<OffsetLimit> {
        let mut type_count = |node: &Option<Node>, clause| {
            node.as_ref()
                .map(|node| {
                    type_checker
                        .type_with_coercion(node, NO_COLUMNS, |expr| to_integer(expr, clause))
                })
                .transpose()
        };
        Ok(OffsetLimit {
            offset: type_count(&select.offset, "OFFSET")?,
            limit: type_count(&select.limit, "LIMIT")?,
        })
    }

    pub fn has_limit(&self) -> bool {
        self.limit.is_some()
    }

    /// Whether both clauses are absent.
    pub fn is_unbounded(&self) -> bool {
        self.offset.is_none() && self.limit.is_none()
    }

    /// The offset and the limit. NULL is equivalent to an absent clause.
    pub fn bind(&self, arguments: BindArguments<'_>) -> Result<(u64, Option<u64>)> {
        let count = |expr: &Option<Expr>, clause, state| {
            let Some(expr) = expr else { return Ok(None) };
            let decode_count = |value: Datum<'_>| {
                value.map(|bytes| decode_non_negative(bytes).ok_or(state)).transpose()
            };
            let count = match expr.get_op() {
                Op::Constant(value) => decode_count(value.as_deref()),
                Op::Parameter(index) => decode_count(arguments.parameters[*index]),
                _ => decode_count(arguments.bind(expr)?.as_constant().flatten()),
            };
            count.map_err(|state| ClientError::new(state, format!("{clause} must not be negative")))
        };
        let offset =
            count(&self.offset, "OFFSET", SqlState::INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE)?;
        Ok((
            offset.unwrap_or(0),
            count(&self.limit, "LIMIT", SqlState::INVALID_ROW_COUNT_IN_LIMIT_CLAUSE)?,
        ))
    }
}

fn to_integer(count: Expr, clause: &str) -> Result<Expr> {
    let ty = count.get_result_type();
    if !ty.get_kind().is_number() && ty.get_kind() != Kind::Unknown {
        let message = format!("argument of {clause} must be type bigint, not type {ty}");
        return Err(ClientError::new(SqlState::DATATYPE_MISMATCH, message));
    }
    Ok(if ty.get_kind().is_integer() { count } else { count.cast_to(&Type::int8())? })
}

/// Decodes an integer of any width. `None` if it is negative.
fn decode_non_negative(bytes: &[u8]) -> Option<u64> {
    (*bytes.first()? < 0x80).then(|| bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}
