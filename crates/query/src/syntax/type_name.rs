//! Converts Postgres's `TypeName` node. The grammar has already replaced SQL's spellings of a type,
//! such as `double precision`, by its name in `pg_catalog`.

use outrigger_value::Type;
use pg_query::NodeEnum;
use pg_query::protobuf::{self, AConst, a_const::Val};

use super::parser::{ParserInput, get_node, read_names};
use super::tree::TypeName;
use crate::error::{Result, make_unsupported_error, reject_unsupported};

pub fn convert_type_name(node: &protobuf::TypeName, input: &ParserInput<'_>) -> Result<TypeName> {
    reject_unsupported(&[
        (node.setof, "SETOF"),
        (node.array_bounds.len() > 1, "an array of arrays"),
    ])?;
    let mut parts = read_names(&node.names)?;
    let (name, schema) = (parts.pop().unwrap_or_default(), parts.pop());
    let modifiers = format_modifiers(node, input)?;
    // Only a name in `pg_type` counts, and no alias: `"char"` is not `char`.
    let builtin = Type::from_sql_name(&format!("{name}{modifiers}")).filter(|builtin| {
        builtin.get_catalog_name() == name && schema.as_ref().is_none_or(|it| it == "pg_catalog")
    });
    Ok(TypeName {
        schema: schema.filter(|_| builtin.is_none()),
        name,
        modifiers,
        is_array: !node.array_bounds.is_empty(),
        builtin,
    })
}

fn format_modifiers(node: &protobuf::TypeName, input: &ParserInput<'_>) -> Result<String> {
    let format_modifier = |modifier| match get_node(Some(modifier))? {
        NodeEnum::AConst(AConst { val: Some(Val::Ival(value)), location, .. }) => {
            // An index's identity keeps leading zeros only after these spellings of a type.
            Ok(match input.read_word(node.location).as_str() {
                "" | "pg_catalog" | "bpchar" => input.read_integer(value.ival, *location),
                _ => value.ival.to_string(),
            })
        }
        _ => Err(make_unsupported_error("a type modifier that is not an integer")),
    };
    let modifiers = node.typmods.iter().map(format_modifier).collect::<Result<Vec<_>>>()?;
    Ok(if modifiers.is_empty() { String::new() } else { format!("({})", modifiers.join(",")) })
}
