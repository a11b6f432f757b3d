//! The constructors of nodes with no arguments.

use super::{Expr, Op};
use crate::budget::charge_bytes;
use crate::{Datum, Type};

impl Expr {
    /// A failed charge is reported by the constructor of the parent node.
    fn new_leaf(op: Op, ty: Type) -> Expr {
        let _ = charge_bytes(size_of::<Expr>() + op.estimate_heap_bytes());
        Expr { op, args: Vec::new(), ty }
    }

    pub fn new_column(position: usize, ty: Type) -> Expr {
        Expr::new_leaf(Op::Column(position), ty)
    }

    /// `value` is in canonical form.
    pub fn new_constant(value: Datum<'_>, ty: Type) -> Expr {
        Expr::new_leaf(Op::Constant(value.map(<[u8]>::to_vec)), ty)
    }

    /// `index` is zero-based. If `ty` is [`Type::unknown`], the enclosing expression infers the
    /// type, which [`Expr::list_parameters`] then reports.
    pub fn new_parameter(index: usize, ty: Type) -> Expr {
        Expr::new_leaf(Op::Parameter(index), ty)
    }

    /// A quoted literal.
    pub fn new_string(text: &str) -> Expr {
        Expr::new_constant(Some(text.as_bytes()), Type::unknown())
    }

    pub fn new_null() -> Expr {
        Expr::new_constant(None, Type::unknown())
    }

    pub fn new_boolean(value: bool) -> Expr {
        Expr::new_constant(Some(&[u8::from(value)]), Type::bool())
    }
}
