//! A `SELECT` with no table: the health checks and start-up queries of drivers. It returns one row.

use outrigger_pg::Oid;
use outrigger_value::{BindZones, Datum, Expr, Kind, Type, TypeMetadata};

use crate::error::{Result, make_unsupported_error};
use crate::syntax::{Node, Select, SelectItem};
use crate::typing::{NO_COLUMNS, ParameterUseCounts, Parameters, SessionDependencies, TypeChecker};
use crate::{PlanContext, ResultColumn};
use outrigger_pg::{ClientError, SqlState};

#[derive(Clone, Debug, PartialEq)]
pub struct TablelessSelect {
    columns: Vec<(Node, Option<String>)>,
}

#[derive(Clone, Debug)]
pub struct TablelessPlan {
    pub parameters: Vec<Type>,
    pub columns: Vec<ResultColumn>,
    pub dependencies: SessionDependencies,
    parameter_uses: ParameterUseCounts,
    items: Vec<PlannedItem>,
}

/// One column of the result row. The session evaluates the columns from left to right.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TablelessValue {
    /// A datum of the column's type.
    Constant(Option<Vec<u8>>),
    Version,
    CurrentSchema,
    CurrentDatabase,
    CurrentUser,
    /// An `integer`.
    BackendPid,
    /// The name is in lower case.
    CurrentSetting {
        name: String,
        missing_ok: bool,
    },
    /// Evaluates to the new value. `None` resets the setting.
    SetConfig {
        name: String,
        value: Option<String>,
        is_local: bool,
    },
}

#[derive(Clone, Debug)]
enum PlannedItem {
    Resolved(TablelessValue),
    Expression(Expr),
    CurrentSetting { name: Expr, missing_ok: Expr },
    SetConfig { name: Expr, value: Expr, is_local: Expr },
}

impl TablelessSelect {
    pub(crate) fn new(select: Select) -> Result<Self> {
        let Select { items, from: None, filter: None, order, offset: None, limit: None } = select
        else {
            return Err(make_unsupported_error("WHERE, OFFSET or LIMIT with no table"));
        };
        if !order.is_empty() {
            return Err(make_unsupported_error("ORDER BY with no table"));
        }
        let convert_item = |item| match item {
            SelectItem::Value { node, alias } => Ok((node, alias)),
            SelectItem::Wildcard { .. } => Err(make_unsupported_error("SELECT * with no table")),
        };
        Ok(TablelessSelect { columns: items.into_iter().map(convert_item).collect::<Result<_>>()? })
    }

    pub fn build_plan(&self, context: &PlanContext<'_>) -> Result<TablelessPlan> {
        ResultColumn::check_count(self.columns.len())?;
        let mut type_checker =
            TypeChecker::new(&[], context.parameter_types)?.with_session(context);
        let (mut items, mut columns) = (Vec::new(), Vec::new());
        for (node, alias) in &self.columns {
            let (item, ty) = plan_item(node, &mut type_checker)?;
            items.push(item);
            columns.push(ResultColumn::new(node, alias.as_deref(), ty));
        }
        let dependencies = std::mem::take(&mut type_checker.dependencies);
        let Parameters { types: parameters, use_counts: parameter_uses } =
            type_checker.into_parameters()?;
        Ok(TablelessPlan { parameters, columns, dependencies, parameter_uses, items })
    }
}

fn plan_item(node: &Node, type_checker: &mut TypeChecker<'_>) -> Result<(PlannedItem, Type)> {
    let (text_type, name_type, bool_type) = (Type::text(), Type::name_type(), Type::bool());
    let mut type_argument = |node, ty: &Type| {
        type_checker.type_with_coercion(node, NO_COLUMNS, |expr| {
            match expr.get_result_type().get_kind() {
                kind if kind == Kind::Unknown || kind == ty.get_kind() => Ok(expr.cast_to(ty)?),
                kind if kind.is_string() && ty.get_kind().is_string() => Ok(expr.cast_to(ty)?),
                _ => Err(make_unsupported_error(format!(
                    "an argument of type {} here",
                    expr.get_result_type()
                ))),
            }
        })
    };
    let call = match node {
        Node::Call(function, arguments) => (function.as_str(), arguments.as_slice()),
        _ => ("", &[][..]),
    };
    Ok(match call {
        ("version", []) => (PlannedItem::Resolved(TablelessValue::Version), text_type),
        ("current_schema", []) => (PlannedItem::Resolved(TablelessValue::CurrentSchema), name_type),
        ("current_database" | "current_catalog", []) => {
            (PlannedItem::Resolved(TablelessValue::CurrentDatabase), name_type)
        }
        ("current_user" | "current_role" | "session_user" | "user", []) => {
            (PlannedItem::Resolved(TablelessValue::CurrentUser), name_type)
        }
        ("pg_backend_pid", []) => (PlannedItem::Resolved(TablelessValue::BackendPid), Type::int4()),
        // False, like `in_hot_standby`, because the results are those of the primary.
        ("pg_is_in_recovery", []) => {
            (PlannedItem::Resolved(TablelessValue::Constant(Some(vec![0]))), bool_type)
        }
        ("pg_advisory_unlock_all", []) => {
            (PlannedItem::Resolved(TablelessValue::Constant(Some(Vec::new()))), make_void_type())
        }
        ("current_setting", [setting, rest @ ..]) if rest.len() <= 1 => {
            let name = type_argument(setting, &text_type)?;
            let missing_ok =
                type_argument(rest.first().unwrap_or(&Node::Boolean(false)), &bool_type)?;
            (PlannedItem::CurrentSetting { name, missing_ok }, text_type)
        }
        ("set_config", [setting, value, is_local]) => {
            let (name, value) =
                (type_argument(setting, &text_type)?, type_argument(value, &text_type)?);
            (
                PlannedItem::SetConfig {
                    name,
                    value,
                    is_local: type_argument(is_local, &bool_type)?,
                },
                text_type,
            )
        }
        _ => {
            let expr = type_checker.type_value(node, NO_COLUMNS)?;
            let ty = expr.get_result_type().clone();
            (PlannedItem::Expression(expr), ty)
        }
    })
}

fn make_void_type() -> Type {
    let (oid, name) = (Oid(2278), "void".to_owned());
    Type::from_metadata(&TypeMetadata { oid, name, size: 4, ..TypeMetadata::default() })
}

impl TablelessPlan {
    /// The arguments are as for [`crate::Plan::bind`].
    pub fn bind<'z>(
        &self,
        parameters: &[Datum<'_>],
        zones: impl Into<BindZones<'z>>,
    ) -> Result<Vec<TablelessValue>> {
        let zones = zones.into();
        self.parameter_uses.check_values(parameters)?;
        let eval_datum = |expr: &Expr| -> Result<Option<Vec<u8>>> {
            Ok(expr.bind(parameters, zones)?.eval(&[]).map(|value| value.into_owned()))
        };
        let eval_text = |expr: &Expr| {
            eval_datum(expr)
                .map(|value| value.map(|text| String::from_utf8_lossy(&text).into_owned()))
        };
        let eval_name =
            |expr: &Expr| eval_text(expr).map(|name| name.map(|value| value.to_ascii_lowercase()));
        let eval_flag = |expr: &Expr| eval_datum(expr).map(|flag| flag.map(|flag| flag == [1]));
        let bind_item = |item: &PlannedItem| -> Result<TablelessValue> {
            Ok(match item {
                PlannedItem::Resolved(value) => TablelessValue::clone(value),
                PlannedItem::Expression(expr) => TablelessValue::Constant(eval_datum(expr)?),
                PlannedItem::CurrentSetting { name: setting, missing_ok } => {
                    match eval_name(setting)?.zip(eval_flag(missing_ok)?) {
                        Some((name, missing_ok)) => {
                            TablelessValue::CurrentSetting { name, missing_ok }
                        }
                        None => TablelessValue::Constant(None),
                    }
                }
                PlannedItem::SetConfig { name: setting, value, is_local } => {
                    TablelessValue::SetConfig {
                        name: eval_name(setting)?.ok_or_else(make_null_setting_name_error)?,
                        value: eval_text(value)?,
                        is_local: eval_flag(is_local)?.unwrap_or(false),
                    }
                }
            })
        };
        self.items.iter().map(bind_item).collect()
    }
}

fn make_null_setting_name_error() -> ClientError {
    ClientError::new(SqlState::NULL_VALUE_NOT_ALLOWED, "SET requires parameter name")
}
