//! Expressions and plans as text, for EXPLAIN and for hints.

use outrigger_index::definition::KeyPart;
use outrigger_index::schema::Table;
use outrigger_pg::names::TableName;
use outrigger_value::budget::{charge_bytes, charge_work};
use outrigger_value::{Case, Datum, Expr, Kind, Op, TextStyle, Type};

use super::scan::{Aggregate, Scan, ScanOutput, ScanSource};
use super::scope::list_columns_by_position;
use crate::definition::format_order;
use crate::syntax::{get_json_operator, join_items, quote_identifier, quote_literal};

/// How many values of a list are shown.
const MAX_DISPLAYED_VALUES: usize = 20;

/// Formats expressions over the columns of one table.
#[derive(Clone, Debug)]
pub struct ExprFormatter {
    column_names: Vec<String>,
    /// Whether to write the casts and COLLATE clauses that change no byte, but do change a key.
    is_exact: bool,
}

impl ExprFormatter {
    pub fn new(table: &Table) -> Self {
        let column_names =
            list_columns_by_position(table).map(|column| column.name.clone()).collect();
        ExprFormatter { column_names, is_exact: false }
    }

    /// For text that is parsed again, as part of an index definition.
    pub fn new_for_definition(table: &Table) -> Self {
        ExprFormatter { is_exact: true, ..ExprFormatter::new(table) }
    }

    pub fn get_column_count(&self) -> usize {
        self.column_names.len()
    }

    /// `expr` without the outer casts that are not written.
    fn skip_relabels<'e>(&self, expr: &'e Expr) -> &'e Expr {
        let inner = expr.strip_relabels();
        let [value] = expr.get_args() else { return expr };
        if !self.is_exact || std::ptr::eq(inner, expr) {
            return inner;
        }
        let is_significant = expr.get_added_collation().is_some()
            || !expr.get_result_type().is_comparable_with(value.get_result_type());
        if is_significant { expr } else { self.skip_relabels(value) }
    }

    pub fn format_key(&self, key: &KeyPart) -> String {
        self.format_operand(&key.expr)
            + format_order(key.order.is_descending, key.order.nulls_first)
    }

    pub fn format_expression(&self, expr: &Expr) -> String {
        let expr = self.skip_relabels(expr);
        let format_operands = |separator| {
            join_items(expr.get_args().iter().map(|arg| self.format_operand(arg)), separator)
        };
        match (expr.get_op(), expr.get_args()) {
            (Op::Column(index), _) => quote_identifier(&self.column_names[*index]),
            (Op::Constant(value), _) => format_constant(value.as_deref(), expr.get_result_type()),
            (Op::Parameter(index), _) => format!("${}", index + 1),
            (Op::Cast, _) if let Some(collation) = expr.get_added_collation() => {
                format!("{} COLLATE {}", format_operands(""), quote_identifier(collation))
            }
            (Op::Cast, _) => {
                let ty = expr.get_result_type();
                match ty.format_modifier() {
                    modifier if modifier.is_empty() => format!("{}::{ty}", format_operands("")),
                    modifier => {
                        format!("{}::{}{modifier}", format_operands(""), ty.get_catalog_name())
                    }
                }
            }
            (Op::Compare(comparison), _) => {
                format_operands(&format!(" {} ", comparison.get_symbol()))
            }
            (Op::NotDistinct, _) => format_operands(" IS NOT DISTINCT FROM "),
            (Op::Any, _) => format_operands(" = ANY "),
            (Op::In { values, has_null }, args) => {
                let displayed_values = values
                    .iter()
                    .take(MAX_DISPLAYED_VALUES)
                    .map(|value| format_constant(Some(value), args[0].get_result_type()));
                let ellipsis = (values.len() > MAX_DISPLAYED_VALUES).then(|| "…".to_owned());
                let items =
                    displayed_values.chain(ellipsis).chain(has_null.then(|| "NULL".to_owned()));
                format!("{} IN ({})", format_operands(""), join_items(items, ", "))
            }
            (Op::Array, _) => format!("ARRAY[{}]", format_operands(", ")),
            (Op::IsNull, _) => format!("{} IS NULL", format_operands("")),
            (Op::Is(truth_value), _) => {
                format!(
                    "{} IS {}",
                    format_operands(""),
                    if *truth_value { "TRUE" } else { "FALSE" }
                )
            }
            (Op::And, _) => format_operands(" AND "),
            (Op::Or, _) => format_operands(" OR "),
            (Op::Not, [condition])
                if let (Op::IsNull, [value]) = (condition.get_op(), condition.get_args()) =>
            {
                format!("{} IS NOT NULL", self.format_operand(value))
            }
            (Op::Not, _) => format!("NOT {}", format_operands("")),
            (Op::Like { .. }, _) => format_operands(" LIKE "),
            (Op::ChangeCase(Case::Lower, _), _) => format!("lower({})", format_operands("")),
            (Op::ChangeCase(Case::Upper, _), _) => format!("upper({})", format_operands("")),
            (Op::Host, _) => format!("host({})", format_operands("")),
            (Op::Concat, _) => format_operands(" || "),
            (Op::Coalesce, _) => format!("coalesce({})", format_operands(", ")),
            (Op::Json(step), _) => format_operands(&format!(" {} ", get_json_operator(*step))),
        }
    }

    fn format_operand(&self, expr: &Expr) -> String {
        let text = self.format_expression(expr);
        // Each enclosing operator copies the text.
        if charge_work(text.len()).is_err() {
            return String::new();
        }
        match self.skip_relabels(expr).get_op() {
            Op::Column(_)
            | Op::Constant(_)
            | Op::Parameter(_)
            | Op::ChangeCase(..)
            | Op::Host
            | Op::Coalesce => text,
            _ => format!("({text})"),
        }
    }

    /// `conditions` are those that the ranges, or the index's predicate, guarantee.
    pub fn format_scan(
        &self,
        table: &TableName,
        scan: &Scan,
        conditions: Option<&Expr>,
    ) -> Vec<String> {
        let access = &scan.access;
        let mut nodes: Vec<Vec<String>> = Vec::new();
        if let ScanOutput::Aggregates(aggregates) = &*scan.output {
            let aggregate_list =
                join_items(aggregates.iter().map(|item| self.format_aggregate(item)), ", ");
            nodes.push(vec![format!("Aggregate: {aggregate_list}")]);
        }
        let offset = (scan.offset > 0).then(|| format!("Offset: {}", scan.offset));
        nodes.extend(
            scan.limit
                .map(|limit| format!("Limit: {limit}"))
                .into_iter()
                .chain(offset)
                .map(|item| vec![item]),
        );
        if !access.sort_keys.is_empty() {
            let keys =
                |keys: &[KeyPart]| join_items(keys.iter().map(|key| self.format_key(key)), ", ");
            let presorted_line = (access.presorted_key_count > 0).then(|| {
                format!("Presorted Key: {}", keys(&access.sort_keys[..access.presorted_key_count]))
            });
            nodes.push(
                ["Sort".to_owned(), format!("Sort Key: {}", keys(&access.sort_keys))]
                    .into_iter()
                    .chain(presorted_line)
                    .collect(),
            );
        }
        let direction_label = if access.is_backward { " Backward" } else { "" };
        let mut lines = vec![match access.source {
            ScanSource::Rows => format!("Row Key Scan{direction_label} on {table}"),
            ScanSource::Index { needs_row_fetch, .. } => {
                let only = if needs_row_fetch { "" } else { " Only" };
                format!(
                    "Index{only} Scan{direction_label} using {} on {table}",
                    quote_identifier(&access.name)
                )
            }
        }];
        lines
            .extend(conditions.map(|item| format!("Index Cond: {}", self.format_expression(item))));
        lines.push(format!("Ranges: {}", scan.ranges.len()));
        lines.extend(
            scan.filter.as_ref().map(|item| format!("Filter: {}", self.format_expression(item))),
        );
        nodes.push(lines);
        indent_nodes(nodes)
    }

    fn format_aggregate(&self, aggregate: &Aggregate) -> String {
        let name = match aggregate {
            Aggregate::Count(_) => "count",
            Aggregate::Min(_) => "min",
            Aggregate::Max(_) => "max",
            Aggregate::Exists { .. } => "exists",
        };
        format!(
            "{name}({})",
            aggregate.get_argument().map_or("*".to_owned(), |it| self.format_expression(it))
        )
    }
}

/// Indents each node under the previous one, and its details under it, as Postgres does.
fn indent_nodes(nodes: Vec<Vec<String>>) -> Vec<String> {
    let mut output_lines = Vec::new();
    for (depth, lines) in nodes.into_iter().enumerate() {
        let arrow = if depth == 0 { "" } else { "->  " };
        for (index, line) in lines.into_iter().enumerate() {
            let (prefix, width) = if index == 0 { (arrow, 6 * depth) } else { ("", 6 * depth + 2) };
            output_lines.push(format!("{prefix:>width$}{line}"));
        }
    }
    output_lines
}

fn format_constant(value: Datum<'_>, ty: &Type) -> String {
    let mut text = Vec::new();
    match value {
        None => "NULL".to_owned(),
        Some(value) if ty.get_kind() == Kind::Bool => (value == [1]).to_string(),
        // The text, its quoted form, and the line that holds it.
        Some(value) if charge_bytes(3 * ty.estimate_text_bytes(value)).is_err() => "…".to_owned(),
        Some(value) if ty.write_text(value, &TextStyle::default(), &mut text).is_ok() => {
            let text = String::from_utf8_lossy(&text);
            if ty.get_kind().is_number() { text.into_owned() } else { quote_literal(&text) }
        }
        Some(_) => "…".to_owned(),
    }
}
