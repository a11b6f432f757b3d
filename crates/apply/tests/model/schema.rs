//! The model's one table, and the indexes that can be declared on it.
//!
//! ```sql
//! CREATE TABLE t (id int PRIMARY KEY, small int, large text, larger text, late int)
//! ```

use std::collections::BTreeMap;

use outrigger_apply::reconcile::{TargetSchema, TargetTable};
use outrigger_index::catalog::{Attribute, Column, Leaf, PublicationMembership, SourceTable};
use outrigger_index::definition::{BoundIndex, Btree, IndexDefinition, IndexKind, KeyPart};
use outrigger_index::row::{self, Cell};
use outrigger_index::schema::{DeclaredIndex, Table};
use outrigger_pg::Oid;
use outrigger_pg::names::TableName;
use outrigger_pg::position::Xid;
use outrigger_value::{Expr, Order, Type};
use rand::RngExt;
use rand::rngs::SmallRng;

pub const ID: usize = 0;
const SMALL: usize = 1;
const LARGE: usize = 2;
const LARGER: usize = 3;
const LATE: usize = 4;
const COLUMN_NAMES: [&str; 5] = ["id", "small", "large", "larger", "late"];

/// The columns that are stored out of line, which an update omits unless it sets them.
pub const TOASTED_COLUMNS: [usize; 2] = [LARGE, LARGER];

/// Each value is one byte, which `encode_datum` expands to the four bytes of an int or a text.
pub type Row = [Option<u8>; COLUMN_NAMES.len()];

#[derive(Clone, Default)]
pub struct Heap {
    /// Maps a leaf and a primary key to the tuple id and the row.
    pub rows: BTreeMap<(u32, u8), (u64, Row)>,
    pub filenodes: Vec<u32>,
    /// How often the table has joined the publication. Like an oid, it repeats after a restore.
    pub membership_count: u32,
}

pub fn encode_datum(value: u8) -> [u8; 4] {
    [1, 1, 1, value]
}

/// Encodes `values` as `table` stores them, with `omitted_columns` marked as unchanged.
pub fn encode_row(table: &Table, values: &Row, omitted_columns: &[usize]) -> Vec<u8> {
    let mut encoded_row = Vec::new();
    for stored in &table.columns {
        let column_index =
            COLUMN_NAMES.iter().position(|name| *name == stored.column.name).unwrap();
        match values[column_index].map(encode_datum) {
            _ if stored.is_dropped => row::push_datum(&mut encoded_row, None),
            _ if omitted_columns.contains(&column_index) => {
                row::push_cell(&mut encoded_row, Cell::Unchanged)
            }
            value => row::push_datum(&mut encoded_row, value.as_ref().map(|bytes| &bytes[..])),
        }
    }
    encoded_row
}

fn get_column_type(column: usize) -> Type {
    if TOASTED_COLUMNS.contains(&column) { Type::text() } else { Type::int4() }
}

fn get_table_name() -> TableName {
    TableName::new("public", "t")
}

/// The contents of an indexes file.
#[derive(Clone)]
pub struct Indexes(Vec<(IndexDefinition, BoundIndex)>);

impl Indexes {
    /// Generates up to two indexes, each with one of several definitions over overlapping columns.
    pub fn generate_random(rng: &mut SmallRng) -> Indexes {
        let first = match rng.random_range(0..3) {
            0 => create_index("first", &[SMALL], &[LARGE, LARGER], None),
            1 => create_index("first", &[LARGE, SMALL], &[LARGER], None),
            _ => create_index("first", &[LARGER], &[LARGE], Some(SMALL)),
        };
        let second = match rng.random_range(0..4) {
            0 => Some(create_index("second", &[SMALL], &[], None)),
            1 => Some(create_index("second", &[ID], &[SMALL], Some(LARGE))),
            2 => Some(create_index("second", &[LATE], &[], None)),
            _ => None,
        };
        Indexes([first].into_iter().chain(second).collect())
    }

    /// The target schema for these indexes, given the table's catalog state in the `Heap`.
    pub fn to_target_schema(
        &self,
        Heap { filenodes, membership_count, .. }: &Heap,
    ) -> TargetSchema {
        let create_column = |(column_index, name): (usize, &str)| Column {
            name: name.to_owned(),
            ty: get_column_type(column_index),
            not_null: column_index == ID,
            is_streamed: true,
        };
        let create_leaf = |(number, &filenode): (u32, &u32)| Leaf {
            oid: Oid(number),
            name: get_table_name(),
            filenode: Oid(filenode),
            key_index_oid: None,
            attachment_xmins: Vec::new(),
            attributes: (1..=5)
                .map(|number| Attribute { number, ordinal: number as usize - 1, xmin: Xid(3) })
                .collect(),
        };
        let membership = PublicationMembership {
            publication_oid: Oid(20),
            publication_xmin: Xid(3),
            entry_oid: Oid(*membership_count),
            is_listed: true,
        };
        let source = SourceTable {
            name: get_table_name(),
            oid: Oid(10),
            is_partitioned: filenodes.len() > 1,
            columns: COLUMN_NAMES.into_iter().enumerate().map(create_column).collect(),
            row_key: Ok(vec![COLUMN_NAMES[ID].to_owned()]),
            additional_diagnostics: Vec::new(),
            has_row_security: false,
            membership: Some(membership),
            leaves: (0..).zip(filenodes).map(create_leaf).collect(),
        };
        let is_used = |column_index: &usize| {
            *column_index == ID
                || self
                    .0
                    .iter()
                    .any(|(_, bound_index)| bound_index.get_columns().contains(column_index))
        };
        let columns = (0..COLUMN_NAMES.len()).filter(is_used).collect();
        let indexes = self.0.clone();
        TargetSchema {
            declared_indexes: indexes
                .iter()
                .map(|(definition, _)| DeclaredIndex {
                    definition: definition.clone(),
                    blocking_diagnostic: None,
                })
                .collect(),
            tables: vec![TargetTable { source, membership, row_key: vec![ID], columns, indexes }],
            ..TargetSchema::default()
        }
    }
}

fn create_index(
    index_name: &str,
    keys: &[usize],
    include: &[usize],
    where_null: Option<usize>,
) -> (IndexDefinition, BoundIndex) {
    let create_column_expr =
        |column_index: usize| Expr::new_column(column_index, get_column_type(column_index));
    let text = format!("{keys:?} include {include:?} where null {where_null:?}");
    let bound_index = BoundIndex {
        kind: IndexKind::Btree(Btree {
            keys: keys
                .iter()
                .map(|&column_index| KeyPart {
                    expr: create_column_expr(column_index),
                    order: Order::ASCENDING,
                })
                .collect(),
            include: include.to_vec(),
        }),
        predicate: where_null
            .map(|column_index| create_column_expr(column_index).build_is_null().unwrap()),
    };
    (IndexDefinition { name: index_name.to_owned(), table: get_table_name(), text }, bound_index)
}

/// Returns `stored` as a load reads it: without the dropped columns.
pub fn remove_dropped_columns(table: &Table, stored: &[u8]) -> Vec<u8> {
    let mut projected_row = Vec::new();
    let datums = row::split_datums(stored, table.columns.len()).unwrap();
    for (_, datum) in table.columns.iter().zip(datums).filter(|(column, _)| !column.is_dropped) {
        row::push_datum(&mut projected_row, datum);
    }
    projected_row
}
