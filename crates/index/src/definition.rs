//! Index definitions, before and after they are bound to a table's columns.

use outrigger_pg::names::TableName;
use outrigger_value::{Expr, KeyCodec, Order};

/// A statement of the indexes file, before the catalog is known.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IndexDefinition {
    pub name: String,
    pub table: TableName,
    /// The normalized statement, which is the index's identity: a change rebuilds the index.
    pub text: String,
}

/// An index's keys and predicate, bound to columns. It refers to each by its index in a column
/// list.
#[derive(Clone, Debug, PartialEq)]
pub struct BoundIndex {
    pub kind: IndexKind,
    pub predicate: Option<Expr>,
}

/// Code that depends on the kind matches on it with no wildcard, so a new kind fails to compile.
#[derive(Clone, Debug, PartialEq)]
pub enum IndexKind {
    /// One entry for each row, in the order of its key.
    Btree(Btree),
    /// One document for each row, on a search cluster. The keyspace holds a delivery queue.
    Search { columns: Vec<usize> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Btree {
    pub keys: Vec<KeyPart>,
    pub include: Vec<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KeyPart {
    pub expr: Expr,
    pub order: Order,
}

impl KeyPart {
    #[inline]
    pub fn get_codec(&self) -> KeyCodec<'_> {
        KeyCodec::new(self.expr.get_result_type(), self.order)
    }
}

impl IndexKind {
    pub fn as_btree(&self) -> Option<&Btree> {
        match self {
            IndexKind::Btree(btree) => Some(btree),
            IndexKind::Search { .. } => None,
        }
    }

    /// Whether the index's keyspace holds a delivery queue instead of entries.
    pub fn has_queue(&self) -> bool {
        match self {
            IndexKind::Btree(_) => false,
            IndexKind::Search { .. } => true,
        }
    }

    /// The columns that the keys or documents are computed from, with duplicates.
    pub fn get_columns(&self) -> Vec<usize> {
        match self {
            IndexKind::Btree(Btree { keys, include }) => {
                let key_columns = keys.iter().flat_map(|key| key.expr.list_columns());
                key_columns.chain(include.iter().copied()).collect()
            }
            IndexKind::Search { columns } => columns.clone(),
        }
    }
}

impl BoundIndex {
    /// Every column that the index reads, with duplicates. The catalog digest of a search index
    /// depends on this order.
    pub fn get_columns(&self) -> Vec<usize> {
        self.predicate.iter().flat_map(Expr::list_columns).chain(self.kind.get_columns()).collect()
    }

    /// Returns a copy in which each column index is replaced by the result of `map_column`.
    pub fn map_columns(&self, map_column: &impl Fn(usize) -> usize) -> BoundIndex {
        let map_list = |columns: &[usize]| columns.iter().copied().map(map_column).collect();
        let map_key = |key: &KeyPart| KeyPart { expr: key.expr.map_columns(map_column), ..*key };
        let kind = match &self.kind {
            IndexKind::Btree(Btree { keys, include }) => IndexKind::Btree(Btree {
                keys: keys.iter().map(map_key).collect(),
                include: map_list(include),
            }),
            IndexKind::Search { columns } => IndexKind::Search { columns: map_list(columns) },
        };
        let predicate = self.predicate.as_ref().map(|expr| expr.map_columns(map_column));
        BoundIndex { kind, predicate }
    }
}
