//! Checks that the plan of a template equals the plan of the original text with its literals.
//!
//! Path selection depends only on the form of most conditions. So a template's plan is valid if the
//! values leave each condition in its usual form, which `IN (1, 1)` and `id = 2.5` do not. The
//! predicate of a partial index and the prefix of LIKE do depend on the values, and then each
//! execution chooses its path.

use outrigger_index::schema::Table;
use outrigger_value::{Expr, Kind, Op};

use super::context::BindArguments;
use super::field::get_conjuncts;
use super::query::TypedQuery;
use crate::error::{Result, make_unsupported_error};

#[derive(Clone, Debug, Default)]
pub struct Template {
    /// Whether the path depends on the values.
    pub needs_replanning: bool,
    is_usable: bool,
    /// The conditions whose form depends on their values.
    conditions_to_recheck: Vec<Expr>,
}

impl Template {
    pub fn new(table: &Table, query: &TypedQuery) -> Template {
        let list_parameterized_conditions =
            || get_conjuncts(&query.filter).iter().filter(|condition| condition.has_parameters());
        let tested_columns: Vec<usize> =
            list_parameterized_conditions().flat_map(Expr::list_columns).collect();
        let is_tested =
            |expr: &Expr| expr.list_columns().iter().any(|column| tested_columns.contains(column));
        let list_bound_indexes = || table.indexes.iter().map(|index| &index.bound_index);
        let list_sort_exprs = || query.order.iter().map(|key| &key.expr);
        // A key such as `a > 5` matches a condition only if the constants are equal.
        let mut keys = list_bound_indexes()
            .filter_map(|bound_index| bound_index.kind.as_btree())
            .flat_map(|btree| &btree.keys)
            .map(|key| &key.expr)
            .chain(list_sort_exprs());
        let is_boolean_expr = |key: &Expr| {
            key.get_result_type().get_kind() == Kind::Bool && key.as_column().is_none()
        };

        let needs_replanning = list_bound_indexes()
            .filter_map(|bound_index| bound_index.predicate.as_ref())
            .any(is_tested);
        let mut template = Template { needs_replanning, ..Template::default() };
        let sort_columns: Vec<usize> = list_sort_exprs().flat_map(Expr::list_columns).collect();
        template.is_usable = !keys.any(|key| is_boolean_expr(key) && is_tested(key))
            && !query.output.list_expressions().chain(list_sort_exprs()).any(Expr::has_parameters)
            && template.analyze_condition(&query.filter, &sort_columns);
        template
    }

    /// Whether parameters occur only as the right operands of simple comparisons.
    fn analyze_condition(&mut self, condition: &Expr, sort_columns: &[usize]) -> bool {
        match (condition.get_op(), condition.get_args()) {
            _ if !condition.has_parameters() => true,
            // Folding a constant operand could have removed the other operands.
            (Op::And | Op::Or, conditions) => conditions.iter().all(|condition| {
                condition.has_column_reference() && self.analyze_condition(condition, sort_columns)
            }),
            // Under NOT, only the values can prove that a key is not NULL, which may avoid a sort.
            (Op::Not, [condition]) => {
                !condition.list_columns().iter().any(|column| sort_columns.contains(column))
                    && self.analyze_condition(condition, sort_columns)
            }
            (op @ (Op::Compare(_) | Op::Any | Op::Like { .. }), [subject, operand])
                if subject.has_column_reference()
                    && !subject.has_parameters()
                    && !operand.has_column_reference() =>
            {
                self.needs_replanning |= matches!(op, Op::Like { .. });
                let has_stable_form = matches!(operand.get_op(), Op::Parameter(_))
                    && operand.get_result_type().is_comparable_with(subject.get_result_type());
                self.conditions_to_recheck.extend((!has_stable_form).then(|| condition.clone()));
                true
            }
            _ => false,
        }
    }

    pub fn check_arguments(&self, arguments: BindArguments<'_>) -> Result<()> {
        let has_same_form = |condition: &Expr| {
            arguments.bind(condition).is_ok_and(|bound_condition| match bound_condition.get_op() {
                Op::In { values, .. } => *condition.get_op() == Op::Any && values.len() > 1,
                op => matches!(op, Op::Compare(_) | Op::Like { .. }),
            })
        };
        if self.is_usable && self.conditions_to_recheck.iter().all(has_same_form) {
            return Ok(());
        }
        Err(make_unsupported_error("a shared plan for these values"))
    }
}
