//! Random tables, their rows and their indexes.

use rand::prelude::*;

use super::column_types::{BYTE_TEXT, COLUMN_TYPES, INTEGER, TEXT, TypeProperty, Value};
use super::conditions::{SqlGenerator, quote_literal};

#[derive(Clone)]
pub struct Key {
    pub value: Value,
    pub is_descending: bool,
    pub nulls_first: bool,
}

pub struct Index {
    pub keys: Vec<Key>,
    pub include: Option<String>,
    /// The expression that the predicate tests, and the predicate as SQL.
    pub predicate: Option<(Value, String)>,
}

pub struct Table {
    pub name: String,
    /// The row key comes first. The table also has a last column `doc` of type jsonb.
    pub columns: Vec<Value>,
    pub row_key_column_count: usize,
    pub is_partitioned: bool,
    pub stores_all_columns: bool,
    pub indexes: Vec<Index>,
}

impl Key {
    pub fn generate_random(value: Value, rng: &mut StdRng) -> Key {
        let is_descending = rng.random_bool(0.3);
        Key { value, is_descending, nulls_first: is_descending ^ rng.random_bool(0.2) }
    }

    pub fn to_reversed(&self) -> Key {
        Key {
            value: self.value.clone(),
            is_descending: !self.is_descending,
            nulls_first: !self.nulls_first,
        }
    }

    pub fn get_order_sql(&self) -> &'static str {
        match (self.is_descending, self.nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        }
    }
}

impl Table {
    pub fn generate_random(number: usize, rng: &mut StdRng) -> Table {
        let create_column = |sql: &str, column_type| Value { sql: sql.to_owned(), column_type };
        let mut columns = vec![create_column("id", &INTEGER)];
        if rng.random_bool(0.3) {
            columns.insert(
                0,
                create_column("part", [&INTEGER, &TEXT, &BYTE_TEXT].choose(rng).unwrap()),
            );
        }
        let row_key_column_count = columns.len();
        // Keywords of some SQL dialects, and a name that requires quotes.
        for name in ["top", "value", "\"Order\"", "first", "key", "sample"] {
            columns.push(create_column(name, COLUMN_TYPES.choose(rng).unwrap()));
        }
        let mut table = Table {
            name: format!("t{number}"),
            columns,
            row_key_column_count,
            is_partitioned: rng.random_bool(0.25),
            stores_all_columns: rng.random_bool(0.7),
            indexes: Vec::new(),
        };
        table.indexes = (0..4).map(|_| table.generate_index(rng)).collect();
        table
    }

    fn generate_index(&self, rng: &mut StdRng) -> Index {
        let keys = (0..rng.random_range(1..=3))
            .map(|_| Key::generate_random(self.generate_value(rng), rng))
            .collect();
        let include = rng.random_bool(0.5).then(|| self.columns.choose(rng).unwrap().sql.clone());
        let predicate = rng.random_bool(0.3).then(|| {
            let value = self.generate_value(rng);
            let condition = SqlGenerator::new_for_index(rng).generate_condition(&value);
            (value, condition)
        });
        Index { keys, include, predicate }
    }

    /// Usually returns a column, and otherwise an expression.
    pub fn generate_value(&self, rng: &mut StdRng) -> Value {
        let column = self.columns.choose(rng).unwrap();
        let (sql, column_type) = (&column.sql, column.column_type);
        let text_type =
            if column_type.has_property(TypeProperty::Collated) { &TEXT } else { &BYTE_TEXT };
        match rng.random_range(0..20) {
            0 => Value { sql: "(doc ->> 'k')".to_owned(), column_type: &TEXT },
            1 => {
                let fallback = quote_literal(column_type.list_values().choose(rng).unwrap());
                // Padded as the column is, or equal values would be printed differently.
                let cast = match (column_type.declared_type, column_type.cast_type) {
                    ("amount", _) => "::numeric(8, 2)",
                    (_, "bpchar") => "::char(4)",
                    _ => "",
                };
                Value { sql: format!("coalesce({sql}, {fallback}{cast})"), column_type }
            }
            2..6 if column_type.has_property(TypeProperty::Text) => {
                Value { sql: format!("lower({sql})"), column_type: text_type }
            }
            6 if column_type.has_property(TypeProperty::Text) => {
                Value { sql: format!("({sql}::text)"), column_type: text_type }
            }
            _ => column.clone(),
        }
    }

    pub fn build_create_table_sql(&self) -> String {
        let name = &self.name;
        let columns = self
            .columns
            .iter()
            .map(|column| format!("{} {}", column.sql, column.column_type.declared_type));
        let key = Vec::from_iter(
            self.columns[..self.row_key_column_count].iter().map(|column| &*column.sql),
        )
        .join(", ");
        let body =
            format!("{}, doc jsonb, PRIMARY KEY ({key})", Vec::from_iter(columns).join(", "));
        if !self.is_partitioned {
            return format!("CREATE TABLE {name} ({body});");
        }
        let format_leaf = |n| {
            format!(
                "CREATE TABLE {name}_{n} PARTITION OF {name} FOR VALUES WITH (MODULUS 3, REMAINDER {n});"
            )
        };
        format!(
            "CREATE TABLE {name} ({body}) PARTITION BY HASH (id); {}",
            String::from_iter((0..3).map(format_leaf))
        )
    }

    pub fn build_create_indexes_sql(&self) -> String {
        let create = |index: &Index| {
            let keys =
                index.keys.iter().map(|key| format!("{}{}", key.value.sql, key.get_order_sql()));
            let include = index.include.as_ref().map(|column| format!(" INCLUDE ({column})"));
            let predicate =
                index.predicate.as_ref().map(|(_, condition)| format!(" WHERE {condition}"));
            let (keys, rest) = (
                Vec::from_iter(keys).join(", "),
                String::from_iter(include.into_iter().chain(predicate)),
            );
            format!("CREATE INDEX ON {} ({keys}){rest};\n", self.name)
        };
        self.indexes.iter().map(create).collect()
    }

    pub fn generate_insert_sql(&self, ids: std::ops::Range<i32>, rng: &mut StdRng) -> String {
        let generate_row = |id: i32| {
            let generate_cell = |(column_index, column): (usize, &Value)| match &*column.sql {
                "id" => id.to_string(),
                _ if column_index >= self.row_key_column_count && rng.random_bool(0.15) => {
                    "NULL".to_owned()
                }
                _ => quote_literal(column.column_type.list_values().choose(rng).unwrap()),
            };
            let cells =
                Vec::from_iter(self.columns.iter().enumerate().map(generate_cell)).join(", ");
            let word = quote_literal(TEXT.list_values().choose(rng).unwrap());
            format!(
                "({cells}, jsonb_build_object('{}', {word}::text))",
                ["k", "k", "j"].choose(rng).unwrap()
            )
        };
        format!(
            "INSERT INTO {} VALUES {};",
            self.name,
            Vec::from_iter(ids.map(generate_row)).join(", ")
        )
    }

    /// Changes a column in some rows, and deletes others.
    pub fn generate_update_and_delete_sql(&self, rng: &mut StdRng) -> String {
        let (name, column) =
            (&self.name, self.columns[self.row_key_column_count..].choose(rng).unwrap());
        let value = quote_literal(column.column_type.list_values().choose(rng).unwrap());
        format!(
            "UPDATE {name} SET {} = {value} WHERE id % 5 = 0; DELETE FROM {name} WHERE id % 11 = 7;",
            column.sql
        )
    }
}
