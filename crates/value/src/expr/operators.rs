//! The operations of expression nodes.

use std::cmp::Ordering;

use crate::{Case, CaseMap};

/// The `Vec` and the allocator's rounding, for each value of an [`Op::In`].
pub(super) const LIST_VALUE_OVERHEAD_BYTES: usize = 32;

/// Each variant's comment lists the node's arguments in brackets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Op {
    Column(usize),
    Constant(Option<Vec<u8>>),
    /// The zero-based index of the parameter.
    Parameter(usize),
    /// `[value]`, cast to the expression's result type. Also represents COLLATE.
    Cast,
    /// `[left, right]`
    Compare(Comparison),
    /// `[left, right]`. Binding turns one with a constant into `IsNull` or `Is(true)` of `=`.
    NotDistinct,
    /// `[value, array]`: `= ANY` and IN. Binding turns it into `In` or a constant.
    Any,
    /// `[value]`. The values are ascending and distinct; `has_null` is set if the list had a NULL.
    In {
        values: Vec<Vec<u8>>,
        has_null: bool,
    },
    /// `[elements…]`. Binding turns it into a constant.
    Array,
    /// `[value]`
    IsNull,
    /// `[condition]`: IS TRUE or IS FALSE.
    Is(bool),
    And,
    Or,
    /// `[condition]`
    Not,
    /// `[text, pattern]`. For ILIKE, both are wrapped in `lower`.
    Like {
        escape: Option<char>,
    },
    /// `[text]`: `lower` or `upper`. For a constant, the map is `None` until the constant is
    /// combined with a column, which supplies the database's collation.
    ChangeCase(Case, Option<CaseMap>),
    Coalesce,
    /// `[jsonb, key or path]`
    Json(JsonStep),
    /// `[text, text]`, which read no column. Binding turns it into a constant.
    Concat,
    /// `[inet]`: the function `host`.
    Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JsonStep {
    /// `->`
    Field,
    /// `->>`
    FieldText,
    /// `#>`
    Path,
    /// `#>>`
    PathText,
}

impl Comparison {
    /// Whether the comparison is true, given the `ordering` of its left operand to its right one.
    pub fn is_satisfied_by(self, ordering: Ordering) -> bool {
        match self {
            Self::Eq => ordering.is_eq(),
            Self::NotEq => ordering.is_ne(),
            Self::Lt => ordering.is_lt(),
            Self::LtEq => ordering.is_le(),
            Self::Gt => ordering.is_gt(),
            Self::GtEq => ordering.is_ge(),
        }
    }

    /// The equivalent comparison for exchanged operands.
    pub fn swap_operands(self) -> Self {
        match self {
            Self::Eq | Self::NotEq => self,
            Self::Lt => Self::Gt,
            Self::LtEq => Self::GtEq,
            Self::Gt => Self::Lt,
            Self::GtEq => Self::LtEq,
        }
    }

    pub fn to_negated(self) -> Self {
        match self {
            Self::Eq => Self::NotEq,
            Self::NotEq => Self::Eq,
            Self::Lt => Self::GtEq,
            Self::LtEq => Self::Gt,
            Self::Gt => Self::LtEq,
            Self::GtEq => Self::Lt,
        }
    }

    pub fn get_symbol(self) -> &'static str {
        match self {
            Self::Eq => "=",
            Self::NotEq => "<>",
            Self::Lt => "<",
            Self::LtEq => "<=",
            Self::Gt => ">",
            Self::GtEq => ">=",
        }
    }
}

impl Op {
    pub(super) fn estimate_heap_bytes(&self) -> usize {
        match self {
            Op::Constant(Some(value)) => value.len(),
            Op::In { values, .. } => {
                values.iter().map(|value| value.len() + LIST_VALUE_OVERHEAD_BYTES).sum()
            }
            _ => 0,
        }
    }
}
