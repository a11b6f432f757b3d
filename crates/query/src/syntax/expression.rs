//! Converts Postgres's expression nodes to [`Node`].
//!
//! The result decides an index's identity, so it keeps what the grammar normalizes but the identity
//! distinguishes: the digits of a number, and `ESCAPE` as opposed to a call of `like_escape`.

use outrigger_pg::{ClientError, SqlState};
use outrigger_value::{Comparison, Expr, JsonStep};
use pg_query::NodeEnum;
use pg_query::protobuf::{
    self, AExprKind, BoolExprType, BoolTestType, CoercionForm, NullTestType, SubLinkType,
    a_const::Val,
};

use super::display::get_json_operator;
use super::parser::{ParserInput, get_node, read_names};
use super::tree::Node;
use super::type_name::convert_type_name;
use crate::error::{
    Result, make_syntax_error, make_too_deep_error, make_unsupported_error, reject_unsupported,
};
use crate::limits::{MAX_NESTING_DEPTH, MAX_PARAMETERS};

/// These are syntax only: `pg_proc` has no function of the same name.
const KEYWORD_FUNCTIONS: [&str; 4] = ["coalesce", "current_catalog", "current_role", "user"];

pub fn increment_depth(depth: usize) -> Result<usize> {
    if depth < MAX_NESTING_DEPTH { Ok(depth + 1) } else { Err(make_too_deep_error()) }
}

/// `depth` is the number of levels above `node`.
pub fn convert_expression(
    node: Option<&protobuf::Node>,
    input: &ParserInput<'_>,
    depth: usize,
) -> Result<Node> {
    Converter { input, depth: increment_depth(depth)? }.convert_node(get_node(node)?)
}

struct Converter<'a> {
    input: &'a ParserInput<'a>,
    depth: usize,
}

impl Converter<'_> {
    fn convert_child(&self, node: Option<&protobuf::Node>) -> Result<Box<Node>> {
        convert_expression(node, self.input, self.depth).map(Box::new)
    }

    fn convert_list(&self, items: &[protobuf::Node]) -> Result<Vec<Node>> {
        let depth = self.depth;
        self.input.convert_list(items, &|item, input| convert_expression(Some(item), input, depth))
    }

    fn convert_node(&self, node: &NodeEnum) -> Result<Node> {
        Ok(match node {
            NodeEnum::ColumnRef(column) => {
                let mut qualifier = read_names(&column.fields)?;
                Node::Column { name: qualifier.pop().unwrap_or_default(), qualifier }
            }
            NodeEnum::AConst(constant) => self.convert_constant(constant)?,
            NodeEnum::ParamRef(parameter) => convert_parameter(parameter.number)?,
            NodeEnum::TypeCast(cast) => self.convert_cast(cast)?,
            NodeEnum::CollateClause(clause) => Node::Collate(
                self.convert_child(clause.arg.as_deref())?,
                read_builtin_name(&clause.collname)?,
            ),
            NodeEnum::AExpr(operation) => self.convert_operation(operation)?,
            NodeEnum::BoolExpr(operation) => match operation.boolop() {
                BoolExprType::AndExpr => Node::And(self.convert_list(&operation.args)?),
                BoolExprType::OrExpr => Node::Or(self.convert_list(&operation.args)?),
                _ => Node::Not(self.convert_child(operation.args.first())?),
            },
            NodeEnum::NullTest(test) => negate_if(
                test.nulltesttype() == NullTestType::IsNotNull,
                Node::IsNull(self.convert_child(test.arg.as_deref())?),
            ),
            NodeEnum::BooleanTest(test) => {
                use BoolTestType::*;
                let truth_value = match test.booltesttype() {
                    IsTrue | IsNotTrue => Some(true),
                    IsFalse | IsNotFalse => Some(false),
                    _ => None,
                };
                negate_if(
                    matches!(test.booltesttype(), IsNotTrue | IsNotFalse | IsNotUnknown),
                    Node::Is(self.convert_child(test.arg.as_deref())?, truth_value),
                )
            }
            NodeEnum::AArrayExpr(array) => Node::Array(self.convert_list(&array.elements)?),
            NodeEnum::RowExpr(row) => Node::Row(self.convert_list(&row.args)?),
            NodeEnum::FuncCall(call) => self.convert_call(call)?,
            NodeEnum::CoalesceExpr(call) => self.convert_keyword_call(call.location, &call.args)?,
            NodeEnum::MinMaxExpr(call) => self.convert_keyword_call(call.location, &call.args)?,
            NodeEnum::SqlvalueFunction(call) => self.convert_keyword_call(call.location, &[])?,
            other => {
                return Err(make_unsupported_error(match other {
                    NodeEnum::SubLink(link)
                        if link.sub_link_type() == SubLinkType::ExistsSublink =>
                    {
                        "EXISTS other than as the whole result"
                    }
                    NodeEnum::SubLink(_) => "a subquery in an expression",
                    NodeEnum::AIndirection(_) => "a subscript or field selection",
                    _ => "this kind of expression",
                }));
            }
        })
    }

    fn convert_constant(&self, constant: &protobuf::AConst) -> Result<Node> {
        Ok(match &constant.val {
            None => Node::Null,
            Some(Val::Boolval(value)) => Node::Boolean(value.boolval),
            Some(Val::Sval(value)) => Node::String(value.sval.clone()),
            Some(Val::Ival(value)) => {
                Node::Number(self.input.read_integer(value.ival, constant.location))
            }
            Some(Val::Fval(value)) => Node::Number(value.fval.clone()),
            Some(Val::Bsval(_)) => return Err(make_unsupported_error("a bit string")),
        })
    }

    fn convert_cast(&self, cast: &protobuf::TypeCast) -> Result<Node> {
        let type_name =
            cast.type_name.as_ref().ok_or_else(|| make_unsupported_error("this cast"))?;
        // Only the grammar of `pg_query` allows `date $1`.
        if let NodeEnum::ParamRef(parameter) = get_node(cast.arg.as_deref())?
            && type_name.location < parameter.location
        {
            return Err(make_syntax_error("a type name must be followed by a quoted string"));
        }
        let value = self.convert_child(cast.arg.as_deref())?;
        Ok(Node::Cast(value, convert_type_name(type_name, self.input)?))
    }

    /// A function that has a node type of its own, such as `coalesce` or `current_user`.
    fn convert_keyword_call(&self, location: i32, arguments: &[protobuf::Node]) -> Result<Node> {
        Ok(Node::Call(self.input.read_word(location), self.convert_list(arguments)?))
    }

    fn convert_call(&self, call: &protobuf::FuncCall) -> Result<Node> {
        // With no `..`, a field that a later Postgres adds is a compile error.
        let protobuf::FuncCall {
            funcname,
            args,
            agg_order,
            agg_filter,
            over,
            agg_within_group,
            agg_star,
            agg_distinct,
            func_variadic,
            funcformat: _,
            location,
        } = call;
        let name = read_builtin_name(funcname)?;
        if call.funcformat() == CoercionForm::CoerceSqlSyntax {
            return Err(make_unsupported_error(match name.as_str() {
                "timezone" => "AT TIME ZONE".to_owned(),
                _ => format!("the function {}()", self.input.read_word(*location)),
            }));
        }
        reject_unsupported(&[
            (*agg_within_group, "WITHIN GROUP"),
            (agg_filter.is_some(), "FILTER"),
            (over.is_some(), "a window function"),
            (*agg_distinct, "DISTINCT"),
            (!agg_order.is_empty(), "ORDER BY inside a call"),
            (*func_variadic, "VARIADIC"),
            (*agg_star && name != "count", "* as an argument"),
            (KEYWORD_FUNCTIONS.contains(&name.as_str()), "a quoted or qualified keyword"),
        ])?;
        Ok(if *agg_star { Node::CountRows } else { Node::Call(name, self.convert_list(args)?) })
    }

    fn convert_operation(&self, operation: &protobuf::AExpr) -> Result<Node> {
        use AExprKind::*;
        let (kind, operator) = (operation.kind(), read_names(&operation.name)?.join("."));
        let convert_left = || self.convert_child(operation.lexpr.as_deref());
        let convert_right = || self.convert_child(operation.rexpr.as_deref());
        let convert_right_list = || match get_node(operation.rexpr.as_deref())? {
            NodeEnum::List(list) => self.convert_list(&list.items),
            _ => Err(make_unsupported_error("this kind of list")),
        };
        Ok(match (kind, operator.as_str()) {
            (AexprOp, "-") if operation.lexpr.is_none() => negate_cast(*convert_right()?)?,
            (AexprOp, _) if operation.lexpr.is_none() => {
                return Err(make_unsupported_error(format!("the prefix operator {operator}")));
            }
            (AexprOp | AexprLike | AexprIlike, "~~" | "!~~" | "~~*" | "!~~*") => {
                let (pattern, escape) = self.convert_pattern(operation)?;
                let (text, ignore_case) = (convert_left()?, operator.ends_with('*'));
                negate_if(
                    operator.starts_with('!'),
                    Node::Like { text, pattern, escape, ignore_case },
                )
            }
            (AexprOp, "||") => Node::Concat(convert_left()?, convert_right()?),
            (AexprOp, _) if let Some(step) = parse_json_operator(&operator) => {
                Node::Json(convert_left()?, step, convert_right()?)
            }
            (AexprOp, _) => {
                let comparison = parse_comparison_operator(&operator)?;
                Node::Compare(convert_left()?, comparison, convert_right()?)
            }
            (AexprOpAny, "=") | (AexprOpAll, "<>") => {
                negate_if(kind == AexprOpAll, Node::Any(convert_left()?, convert_right()?))
            }
            (AexprDistinct | AexprNotDistinct, _) => negate_if(
                kind == AexprNotDistinct,
                Node::IsDistinct(convert_left()?, convert_right()?),
            ),
            (AexprIn, _) => {
                negate_if(operator == "<>", Node::In(convert_left()?, convert_right_list()?))
            }
            (AexprBetween | AexprNotBetween, _) => {
                let value = convert_left()?;
                reject_unsupported(&[(!value.is_plain_value(), "BETWEEN on a condition")])?;
                let bounds =
                    [Comparison::GtEq, Comparison::LtEq].into_iter().zip(convert_right_list()?);
                let comparisons = bounds.map(|(comparison, bound)| {
                    Node::Compare(value.clone(), comparison, bound.into())
                });
                negate_if(kind == AexprNotBetween, Node::And(comparisons.collect()))
            }
            (AexprNullif, _) => {
                Node::Call("nullif".to_owned(), vec![*convert_left()?, *convert_right()?])
            }
            (AexprOpAny | AexprOpAll, _) => {
                return Err(make_unsupported_error("ANY without = or ALL without <>"));
            }
            (AexprSimilar, _) => return Err(make_unsupported_error("SIMILAR TO")),
            _ => return Err(make_unsupported_error(operator)),
        })
    }

    /// The pattern of a `LIKE`, and its escape character. The grammar rewrites `ESCAPE` to a call
    /// of `like_escape` that has the location of the operator.
    fn convert_pattern(&self, like: &protobuf::AExpr) -> Result<(Box<Node>, Option<char>)> {
        match get_node(like.rexpr.as_deref())? {
            NodeEnum::FuncCall(call) if call.location == like.location => {
                match *self.convert_child(call.args.last())? {
                    Node::String(escape) if escape.chars().count() <= 1 => {
                        Ok((self.convert_child(call.args.first())?, escape.chars().next()))
                    }
                    _ => Err(make_unsupported_error("an ESCAPE that is not one quoted character")),
                }
            }
            _ => Ok((self.convert_child(like.rexpr.as_deref())?, Some('\\'))),
        }
    }
}

fn negate_if(is_negated: bool, node: Node) -> Node {
    if is_negated { Node::Not(Box::new(node)) } else { node }
}

/// Rewrites `-(n::type)` to `(-n)::type`. The grammar has already folded a sign into a bare number.
fn negate_cast(operand: Node) -> Result<Node> {
    // Zero is excluded, because only the first form gives a float's negative zero.
    if let Node::Cast(number, type_name) = operand
        && let (Node::Number(digits), Some(target_type)) = (*number, &type_name.builtin)
        && target_type.get_kind().is_number()
        && digits.parse() != Ok(0.0)
    {
        // Postgres casts first, which fails for the absolute value of the minimum integer.
        Expr::parse_number(&digits)?.cast_to(target_type)?;
        let negated = digits.strip_prefix('-').map_or_else(|| format!("-{digits}"), str::to_owned);
        return Ok(Node::Cast(Box::new(Node::Number(negated)), type_name));
    }
    Err(make_unsupported_error("this use of the operator -"))
}

fn convert_parameter(number: i32) -> Result<Node> {
    let Ok(number @ 1..=MAX_PARAMETERS) = usize::try_from(number) else {
        let message = format!("there is no parameter ${number}");
        return Err(ClientError::new(SqlState::UNDEFINED_PARAMETER, message));
    };
    Ok(Node::Parameter(number - 1))
}

/// The name of a function or collation that is unqualified or in `pg_catalog`.
fn read_builtin_name(nodes: &[protobuf::Node]) -> Result<String> {
    match read_names(nodes)?.as_slice() {
        [name] => Ok(name.clone()),
        [schema, name] if schema == "pg_catalog" => Ok(name.clone()),
        parts => Err(make_unsupported_error(parts.join("."))),
    }
}

fn parse_json_operator(operator: &str) -> Option<JsonStep> {
    let steps = [JsonStep::Field, JsonStep::FieldText, JsonStep::Path, JsonStep::PathText];
    steps.into_iter().find(|&step| get_json_operator(step) == operator)
}

fn parse_comparison_operator(operator: &str) -> Result<Comparison> {
    use Comparison::*;
    let mut comparisons = [Eq, NotEq, Lt, LtEq, Gt, GtEq].into_iter();
    comparisons.find(|comparison| comparison.get_symbol() == operator).ok_or_else(|| {
        let hint = match operator {
            "==" => "Write = to test for equality.",
            "!=-" | "!=+" => "Put a space after !=.",
            _ => return make_unsupported_error(format!("the operator {operator}")),
        };
        let message = format!("operator does not exist: {operator}");
        ClientError::new(SqlState::UNDEFINED_FUNCTION, message).with_hint(hint)
    })
}
