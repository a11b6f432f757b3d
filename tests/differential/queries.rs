//! Random lookups, most of which one of the table's indexes can serve.

use rand::prelude::*;

use super::column_types::{TypeProperty, Value};
use super::conditions::SqlGenerator;
use super::schema::{Index, Key, Table};

pub struct Query {
    pub sql: String,
    pub parameters: Vec<Option<String>>,
    /// Whether the query determines the order of its rows.
    pub is_ordered: bool,
}

/// The input from which a lookup is generated.
struct QuerySpec<'a> {
    table: &'a Table,
    /// The index's keys, then the row key.
    keys: Vec<Key>,
    /// The number of leading `keys` that are tested for equality.
    equality_key_count: usize,
}

impl Query {
    pub fn generate_random(table: &Table, rng: &mut StdRng) -> Query {
        let index = table.indexes.get(rng.random_range(0..=table.indexes.len()));
        let to_ascending_key =
            |value: &Value| Key { value: value.clone(), is_descending: false, nulls_first: false };
        let keys = index.into_iter().flat_map(|index| index.keys.iter().cloned());
        let keys: Vec<Key> = keys
            .chain(table.columns[..table.row_key_column_count].iter().map(to_ascending_key))
            .collect();
        let equality_key_count = rng.random_range(0..keys.len()).min(rng.random_range(0..4));
        let spec = QuerySpec { table, keys, equality_key_count };

        let mut generator = SqlGenerator::new_for_query(rng);
        let from =
            format!("FROM {}{}", table.name, spec.generate_where_clause(index, &mut generator));
        let (sql, is_ordered) = spec.generate_select(&from, &mut generator);
        Query { sql, parameters: generator.parameters, is_ordered }
    }
}

impl QuerySpec<'_> {
    fn generate_where_clause(
        &self,
        index: Option<&Index>,
        generator: &mut SqlGenerator<'_>,
    ) -> String {
        let (equality_keys, rest) = self.keys.split_at(self.equality_key_count);
        let mut conditions: Vec<String> =
            equality_keys.iter().map(|key| generator.generate_equality(&key.value)).collect();
        let rest: Vec<Value> = rest.iter().take(3).map(|key| key.value.clone()).collect();
        if rest.len() > 1 && generator.sample_bool(0.25) {
            conditions.push(generator.generate_row_condition(&rest));
        }
        while generator.sample_bool(if conditions.is_empty() { 0.85 } else { 0.35 }) {
            conditions.push(generator.generate_condition(&rest[0]));
        }
        if let Some((value, predicate)) = index.and_then(|index| index.predicate.as_ref()) {
            // Another condition on the predicate's expression may or may not imply the predicate.
            conditions.push(if generator.sample_bool(0.7) {
                predicate.clone()
            } else {
                generator.generate_condition(value)
            });
        }
        if generator.sample_bool(0.3) {
            let (first_value, second_value) = (
                self.table.generate_value(generator.rng),
                self.table.generate_value(generator.rng),
            );
            let condition = generator.generate_condition(&first_value);
            conditions.push(if generator.sample_bool(0.3) {
                format!("({condition} OR {})", generator.generate_condition(&second_value))
            } else {
                condition
            });
        }
        conditions.shuffle(generator.rng);
        if conditions.is_empty() {
            String::new()
        } else {
            format!(" WHERE {}", conditions.join(" AND "))
        }
    }

    fn generate_select(&self, from: &str, generator: &mut SqlGenerator<'_>) -> (String, bool) {
        let next_value = &self.keys[self.equality_key_count].value;
        let has_min_max = !next_value.column_type.has_property(TypeProperty::Lossy)
            && !next_value.column_type.has_property(TypeProperty::NoMinMax);
        let sql = match generator.rng.random_range(0..20) {
            0..4 => {
                return (format!("SELECT {} {from}", self.generate_select_list(generator)), false);
            }
            4 => {
                format!("SELECT count(*), count({}) AS n {from}", self.choose_value(generator).sql)
            }
            5 => format!("SELECT EXISTS (SELECT * {from}{})", generate_limit_and_offset(generator)),
            6 => {
                let (value, order) =
                    (self.choose_value(generator).sql, self.generate_total_order(generator));
                format!(
                    "SELECT count(*), count(s.v) FROM (SELECT {value} AS v {from}{order}{}) s",
                    generate_limit_and_offset(generator)
                )
            }
            7..10 if has_min_max => {
                let form = generator.choose_item(&[
                    "min(@)",
                    "max(@)",
                    "max(@), min(@)",
                    "count(*), max(@)",
                ]);
                format!(
                    "SELECT {} {from}",
                    form.replace('@', &generator.generate_orderable_expr(next_value))
                )
            }
            // The order of ties is not visible if only the sort key is selected.
            10..12 if !next_value.column_type.has_property(TypeProperty::Lossy) => {
                let order = Key::generate_random(next_value.clone(), generator.rng).get_order_sql();
                format!(
                    "SELECT {} {from} ORDER BY 1{order}{}",
                    generator.generate_orderable_expr(next_value),
                    generate_limit_and_offset(generator)
                )
            }
            _ => format!(
                "SELECT {} {from}{}{}",
                self.generate_select_list(generator),
                self.generate_total_order(generator),
                generate_limit_and_offset(generator)
            ),
        };
        (sql, true)
    }

    /// Usually returns a key, since other columns may not be stored.
    fn choose_value(&self, generator: &mut SqlGenerator<'_>) -> Value {
        if generator.sample_bool(0.7) {
            generator.choose_item(&self.keys).value
        } else {
            self.table.generate_value(generator.rng)
        }
    }

    fn generate_select_list(&self, generator: &mut SqlGenerator<'_>) -> String {
        if self.table.stores_all_columns && generator.sample_bool(0.2) {
            return "*".to_owned();
        }
        let other_columns = (0..generator.rng.random_range(0..3)).map(|index| {
            match self.choose_value(generator).sql {
                sql if generator.sample_bool(0.2) => format!(", {sql} AS \"Alias {index}\""),
                sql => format!(", {sql}"),
            }
        });
        format!("{}.id{}", self.table.name, String::from_iter(other_columns))
    }

    /// An ORDER BY list: some of the index's keys, sometimes altered, then the row key to break
    /// ties.
    fn generate_total_order(&self, generator: &mut SqlGenerator<'_>) -> String {
        let start = generator.rng.random_range(0..=self.equality_key_count);
        let end = generator.rng.random_range(start..=self.keys.len());
        let row_key = &self.keys[self.keys.len() - self.table.row_key_column_count..];
        let is_backward = generator.sample_bool(0.4);
        let format_order_item = |key: &Key| {
            let key = if is_backward { key.to_reversed() } else { key.clone() };
            let key = if generator.sample_bool(0.12) {
                Key::generate_random(key.value, generator.rng)
            } else {
                key
            };
            // A bare name could resolve to a result column with the same name and another
            // expression.
            let value = match generator.generate_orderable_expr(&key.value) {
                sql if sql.contains('(') => sql,
                sql => format!("{}.{sql}", self.table.name),
            };
            value + key.get_order_sql()
        };
        format!(
            " ORDER BY {}",
            Vec::from_iter(self.keys[start..end].iter().chain(row_key).map(format_order_item))
                .join(", ")
        )
    }
}

fn generate_limit_and_offset(generator: &mut SqlGenerator<'_>) -> String {
    let mut clause = |keyword, probability| {
        let count = generator.choose_item(&[
            Some("0"),
            Some("1"),
            Some("2"),
            Some("5"),
            Some("5"),
            Some("40"),
            None,
        ]);
        if generator.sample_bool(probability) {
            format!(" {keyword} {}", generator.generate_untyped_value(count))
        } else {
            String::new()
        }
    };
    clause("LIMIT", 0.6) + &clause("OFFSET", 0.2)
}
