//! Typed expressions over a row: index keys, partial predicates and lookup filters.
//!
//! The constructors resolve types as Postgres does, or refuse, and fold constants. Subexpressions
//! that depend on a parameter or on the session's time zone are folded by [`Expr::bind`]. A bound
//! expression cannot fail on any row. Folding, cloning and evaluation charge the thread's
//! [budget](crate::budget), if it has one.
//!
//! A planner can rely on these normal forms:
//! - If one operand of a comparison reads no column, it is the right operand, and the left operand
//!   is not converted if an index on it could be used.
//! - Once bound, that right operand is a non-NULL constant that the left operand's `KeyCodec` can
//!   encode. A constant that this type cannot represent changes the comparison: on integers,
//!   `a < 2.5` becomes `a <= 2`, and `a = 2.5` an [`Op::In`] with no values.
//! - AND and OR are flattened. NOT of a comparison is the negated comparison.

mod bind;
mod build;
mod eval;
mod fold;
mod functions;
mod json;
mod leaves;
mod like;
mod operators;
mod resolve;

pub use self::bind::BindZones;
pub use self::like::get_like_prefix;
pub use self::operators::{Comparison, JsonStep, Op};
use crate::budget::{NODE_WORK, charge_bytes, charge_work};
use crate::{Datum, KeyCodec, Type, cast};

/// A node of an expression tree. Inspect it with `match (expr.get_op(), expr.get_args())`.
#[derive(Debug, PartialEq, Eq)]
pub struct Expr {
    op: Op,
    args: Vec<Expr>,
    ty: Type,
}

/// A short statement can reference one large constant many times, so clones are charged. A failed
/// charge is reported by the next constructor or `check_budget`.
impl Clone for Expr {
    fn clone(&self) -> Expr {
        let _ = charge_bytes(size_of::<Expr>() + self.op.estimate_heap_bytes());
        Expr { op: self.op.clone(), args: self.args.clone(), ty: self.ty.clone() }
    }
}

impl Expr {
    /// The unchecked constructor, for an expression that was checked before it was stored.
    pub(crate) fn from_parts(op: Op, args: Vec<Expr>, ty: Type) -> Expr {
        Expr { op, args, ty }
    }

    pub fn estimate_memory_bytes(&self) -> usize {
        let argument_bytes: usize = self.args.iter().map(Expr::estimate_memory_bytes).sum();
        size_of::<Expr>() + self.op.estimate_heap_bytes() + argument_bytes
    }

    pub fn get_op(&self) -> &Op {
        &self.op
    }

    pub fn get_args(&self) -> &[Expr] {
        &self.args
    }

    pub fn get_result_type(&self) -> &Type {
        &self.ty
    }

    /// The position of the column, if the expression returns its bytes unchanged.
    pub fn as_column(&self) -> Option<usize> {
        match self.strip_relabels().op {
            Op::Column(position) => Some(position),
            _ => None,
        }
    }

    pub fn as_constant(&self) -> Option<Datum<'_>> {
        match &self.op {
            Op::Constant(value) => Some(value.as_deref()),
            _ => None,
        }
    }

    /// The expression without its outer binary-compatible casts and COLLATE clauses.
    pub fn strip_relabels(&self) -> &Expr {
        match (&self.op, &self.args[..]) {
            (Op::Cast, [value]) if cast::is_relabel(&value.ty, &self.ty) => value.strip_relabels(),
            _ => self,
        }
    }

    /// Whether both give the same key for every row, as `lower(a::text)` and `lower(a)` do.
    pub fn is_equivalent(&self, other: &Expr) -> bool {
        if charge_work(NODE_WORK).is_err() {
            return false;
        }
        let (left, right) = (self.strip_relabels(), other.strip_relabels());
        let is_same_op = match (&left.op, &right.op) {
            (Op::Constant(Some(a)), Op::Constant(Some(b))) if left.ty.get_kind().is_integer() => {
                left.ty.compare(a, b).is_eq()
            }
            (Op::Cast, Op::Cast) => {
                (left.ty.get_oid(), left.ty.get_typmod())
                    == (right.ty.get_oid(), right.ty.get_typmod())
            }
            (a, b) => a == b,
        };
        is_same_op
            && KeyCodec::new_ascending(&self.ty)
                .is_compatible_with(KeyCodec::new_ascending(&other.ty))
            && left.args.len() == right.args.len()
            && left.args.iter().zip(&right.args).all(|(a, b)| a.is_equivalent(b))
    }

    /// The positions of the referenced columns, with duplicates.
    pub fn list_columns(&self) -> Vec<usize> {
        let mut columns = Vec::new();
        self.visit_nodes(&mut |expr| {
            if let Op::Column(position) = expr.op {
                columns.push(position);
            }
        });
        columns
    }

    /// Each use of a parameter, with the type that its context gave it.
    pub fn list_parameters(&self) -> Vec<(usize, Type)> {
        let mut parameters = Vec::new();
        self.visit_nodes(&mut |expr| {
            if let Op::Parameter(index) = expr.op {
                parameters.push((index, expr.ty.clone()));
            }
        });
        parameters
    }

    pub fn has_parameters(&self) -> bool {
        matches!(self.op, Op::Parameter(_)) || self.args.iter().any(Expr::has_parameters)
    }

    pub fn has_column_reference(&self) -> bool {
        matches!(self.op, Op::Column(_)) || self.args.iter().any(Expr::has_column_reference)
    }

    pub fn map_columns(&self, map_position: &impl Fn(usize) -> usize) -> Expr {
        let op = match &self.op {
            Op::Column(column) => Op::Column(map_position(*column)),
            other => other.clone(),
        };
        let args = self.args.iter().map(|arg| arg.map_columns(map_position)).collect();
        Expr { op, args, ty: self.ty.clone() }
    }

    fn visit_nodes(&self, visitor: &mut impl FnMut(&Expr)) {
        visitor(self);
        self.args.iter().for_each(|arg| arg.visit_nodes(visitor));
    }
}
