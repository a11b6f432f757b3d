//! Random conditions, with their constants written as literals or passed as parameters.

use rand::prelude::*;

use super::column_types::{TypeProperty, Value};

pub fn quote_literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub struct SqlGenerator<'a> {
    pub rng: &'a mut StdRng,
    /// The parameter values as text. `None` is NULL.
    pub parameters: Vec<Option<String>>,
    parameter_probability: f64,
    /// Whether to generate only expressions that Outrigger supports.
    is_supported_only: bool,
}

impl<'a> SqlGenerator<'a> {
    pub fn new_for_index(rng: &'a mut StdRng) -> Self {
        SqlGenerator {
            rng,
            parameters: Vec::new(),
            parameter_probability: 0.0,
            is_supported_only: true,
        }
    }

    pub fn new_for_query(rng: &'a mut StdRng) -> Self {
        let parameter_probability = if rng.random() { 0.8 } else { 0.0 };
        SqlGenerator {
            rng,
            parameters: Vec::new(),
            parameter_probability,
            is_supported_only: false,
        }
    }

    pub fn sample_bool(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    pub fn choose_item<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(self.rng).unwrap().clone()
    }

    /// A literal or parameter with no cast, so that its type is inferred.
    pub fn generate_untyped_value(&mut self, text: Option<&str>) -> String {
        if self.sample_bool(self.parameter_probability) {
            self.parameters.push(text.map(str::to_owned));
            return format!("${}", self.parameters.len());
        }
        text.map_or("NULL".to_owned(), quote_literal)
    }

    pub fn generate_constant(&mut self, value: &Value) -> String {
        let (column_type, mixed_type_constants) =
            (value.column_type, value.column_type.list_mixed_type_constants());
        if !self.is_supported_only && !mixed_type_constants.is_empty() && self.sample_bool(0.12) {
            return self.choose_item(&mixed_type_constants).to_owned();
        }
        let text = self.choose_item(&column_type.list_values());
        let text = (!self.sample_bool(0.03)).then_some(text);
        let constant = self.generate_untyped_value(text);
        if self.sample_bool(0.2) {
            format!("{constant}::{}", column_type.cast_type)
        } else {
            constant
        }
    }

    /// `value` with the collation that ordering it requires. Sometimes omits that, to cause a
    /// refusal.
    pub fn generate_orderable_expr(&mut self, value: &Value) -> String {
        if value.column_type.has_property(TypeProperty::Collated)
            && (self.is_supported_only || self.sample_bool(0.93))
        {
            return format!("{} COLLATE \"C\"", value.sql);
        }
        value.sql.clone()
    }

    fn generate_list(&mut self, mut item: impl FnMut(&mut Self) -> String) -> String {
        Vec::from_iter((0..self.rng.random_range(1..5)).map(|_| item(self))).join(", ")
    }

    fn generate_array(&mut self, value: &Value) -> String {
        if self.sample_bool(0.3) {
            let items = self.generate_list(|generator| generator.generate_constant(value));
            return format!("ARRAY[{items}]::{}[]", value.column_type.cast_type);
        }
        let item =
            |generator: &mut Self| match generator.choose_item(&value.column_type.list_values()) {
                _ if generator.sample_bool(0.05) => "NULL".to_owned(),
                text => format!("\"{}\"", text.replace('\\', "\\\\")),
            };
        let items = if self.sample_bool(0.1) { String::new() } else { self.generate_list(item) };
        self.generate_untyped_value(Some(&format!("{{{items}}}")))
    }

    /// A condition on `value` that matches a few constants.
    pub fn generate_equality(&mut self, value: &Value) -> String {
        let sql = &value.sql;
        match self.rng.random_range(0..12) {
            0 => format!("{sql} IS NULL"),
            1 => format!("{sql} IS NOT DISTINCT FROM {}", self.generate_constant(value)),
            2 | 3 => format!(
                "{sql} IN ({})",
                self.generate_list(|writer| writer.generate_constant(value))
            ),
            4 | 5 => format!("{sql} = ANY ({})", self.generate_array(value)),
            6 => {
                format!("({} OR {})", self.generate_equality(value), self.generate_equality(value))
            }
            7 => format!("{} = {sql}", self.generate_constant(value)),
            _ => format!("{sql} = {}", self.generate_constant(value)),
        }
    }

    pub fn choose_operator(&mut self) -> &'static str {
        self.choose_item(&["<", "<=", ">", ">="])
    }

    /// A condition of any kind on `value`.
    pub fn generate_condition(&mut self, value: &Value) -> String {
        let sql = &value.sql;
        match self.rng.random_range(0..20) {
            0..3 => self.generate_equality(value),
            3 => format!("{sql} IS NOT NULL"),
            4 => format!("{sql} <> {}", self.generate_constant(value)),
            5 => format!("{sql} <> ALL ({})", self.generate_array(value)),
            6 => format!("NOT ({})", self.generate_condition(value)),
            7 => {
                let boolean_test =
                    self.choose_item(&["TRUE", "NOT TRUE", "FALSE", "NOT FALSE", "UNKNOWN"]);
                format!("({}) IS {boolean_test}", self.generate_condition(value))
            }
            8 | 9 => {
                format!(
                    "({} {} {})",
                    self.generate_condition(value),
                    self.choose_item(&["AND", "OR"]),
                    self.generate_condition(value)
                )
            }
            10 | 11 => {
                let (operand, not) =
                    (self.generate_orderable_expr(value), self.choose_item(&["", "", "NOT "]));
                format!(
                    "{operand} {not}BETWEEN {} AND {}",
                    self.generate_constant(value),
                    self.generate_constant(value)
                )
            }
            12..16 if value.column_type.has_property(TypeProperty::Text) => {
                let pattern = self.choose_item(&[
                    "a%", "a", "A%", "a_", "a %", "ab%c", "a\\%%", "%b", "", "é%", "日%",
                ]);
                let like = self.choose_item(&["LIKE", "LIKE", "LIKE", "NOT LIKE", "ILIKE"]);
                format!("{sql} {like} {}", self.generate_untyped_value(Some(pattern)))
            }
            12..16 if value.column_type.cast_type == "bool" => {
                format!("{}{sql}", self.choose_item(&["", "NOT "]))
            }
            16 => format!(
                "{} {} {}",
                self.generate_constant(value),
                self.choose_operator(),
                self.generate_orderable_expr(value)
            ),
            _ => format!(
                "{} {} {}",
                self.generate_orderable_expr(value),
                self.choose_operator(),
                self.generate_constant(value)
            ),
        }
    }

    /// A row comparison on `values`.
    pub fn generate_row_condition(&mut self, values: &[Value]) -> String {
        let generate_constants = |generator: &mut Self| {
            format!(
                "({})",
                Vec::from_iter(values.iter().map(|value| generator.generate_constant(value)))
                    .join(", ")
            )
        };
        let row = Vec::from_iter(values.iter().map(|value| self.generate_orderable_expr(value)))
            .join(", ");
        match self.rng.random_range(0..8) {
            0 | 1 => {
                format!(
                    "({row}) {} ({})",
                    self.choose_item(&["IN", "IN", "NOT IN"]),
                    self.generate_list(generate_constants)
                )
            }
            2 => format!("({row}) {} {}", self.choose_item(&["=", "<>"]), generate_constants(self)),
            3 | 4 => {
                let mut generate_branch = || {
                    format!(
                        "{} AND {}",
                        self.generate_equality(&values[0]),
                        self.generate_condition(&values[1])
                    )
                };
                format!("({} OR {})", generate_branch(), generate_branch())
            }
            _ => format!("({row}) {} {}", self.choose_operator(), generate_constants(self)),
        }
    }
}
