//! Parses the name of a table in a setting.

use outrigger_pg::names::TableName;
use pg_query::NodeEnum;

use super::error::DefinitionError;
use super::index_statement::DEFAULT_SCHEMA;
use crate::syntax::{get_node, parse_fragment, quote_literal, read_names, scan_tokens};

/// Parses `orders`, `sales.orders` or `"Sales"."Order.Line"`. A reserved word needs no quotes.
pub fn parse_table_name(text: &str) -> Result<TableName, DefinitionError> {
    find_table_name(text).ok_or_else(|| DefinitionError {
        line: None,
        index_name: None,
        reason: format!("{} is not the name of a table", quote_literal(text)),
        remedy: "Write table or schema.table, with double quotes where SQL needs them.".to_owned(),
    })
}

fn find_table_name(text: &str) -> Option<TableName> {
    // After a period, the grammar accepts any keyword as a name.
    let qualified_text = format!("t. {text}");
    let tokens = scan_tokens(&qualified_text).ok()?;
    let parts = parse_fragment("SELECT", &tokens, "", |tree| {
        let NodeEnum::SelectStmt(select) = tree else { return None };
        let NodeEnum::ResTarget(target) = get_node(select.target_list.first()).ok()? else {
            return None;
        };
        let NodeEnum::ColumnRef(column) = get_node(target.val.as_deref()).ok()? else {
            return None;
        };
        read_names(&column.fields).ok()
    })?;
    match (parts.as_slice(), tokens.len()) {
        ([_, name], 3) => Some(TableName::new(DEFAULT_SCHEMA, name)),
        ([_, schema, name], 5) => Some(TableName::new(schema, name)),
        _ => None,
    }
}
