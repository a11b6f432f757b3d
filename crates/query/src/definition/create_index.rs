//! Converts one `CREATE INDEX` statement.
//!
//! Text keys are always stored in byte order, which serves equality under any deterministic
//! collation. So a key's operator class is validated and then omitted: it changes no entry.

use outrigger_index::definition::IndexDefinition;
use outrigger_pg::names::TableName;
use outrigger_pg::{ClientError, SqlState};
use pg_query::NodeEnum;
use pg_query::protobuf::{self, IndexElem, SortByDir, SortByNulls};

use super::index_statement::{DEFAULT_SCHEMA, IndexMethod, IndexStatement, format_key};
use super::search::{SearchOptions, check_alias_name};
use crate::error::{Result, make_syntax_error, make_unsupported_error, reject_unsupported};
use crate::syntax::{
    Node, OrderItem, ParserInput, build_order_item, convert_expression, get_node, quote_identifier,
    read_names, read_option,
};

/// Postgres's `INDEX_MAX_KEYS`.
const MAX_BTREE_COLUMNS: usize = 32;
/// The number of columns that a table can have.
const MAX_DOCUMENT_COLUMNS: usize = 1_600;

/// The result has no normalized text yet, and an empty name if the statement gives none.
pub fn convert_create_index(
    index: &protobuf::IndexStmt,
    input: &ParserInput<'_>,
    line: u64,
) -> Result<IndexStatement> {
    if index.unique {
        return Err(make_index_error(
            "UNIQUE cannot be enforced by an index that follows commits",
            "Keep the unique index in Postgres, or leave out UNIQUE.",
        ));
    }
    let is_btree = index.access_method == "btree";
    if !is_btree && index.access_method != "opensearch" {
        return Err(make_index_error(
            format!("the index method {} is not supported", index.access_method),
            "Use btree or opensearch, or keep this index in Postgres.",
        ));
    }
    let (name, table) = (index.idxname.clone(), convert_relation_name(index.relation.as_ref())?);
    let keys = index.index_params.iter().map(|key| convert_key(get_element(key)?, input));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let include = index.index_including_params.iter().map(convert_included_column);
    let include = include.collect::<Result<Vec<_>>>()?;
    let options = index.options.iter().map(|option| convert_option(option, input));
    let mut options = options.collect::<Result<Vec<_>>>()?;
    let predicate = index.where_clause.as_deref();
    let predicate = predicate.map(|node| convert_expression(Some(node), input, 0)).transpose()?;

    let (method, max_columns) = if is_btree {
        check_btree_options(&std::mem::take(&mut options))?;
        (IndexMethod::Btree, MAX_BTREE_COLUMNS)
    } else {
        options.sort();
        check_document_columns(&keys)?;
        let options = SearchOptions::from_sorted_pairs(&options)?;
        check_alias_name(&name)?;
        (IndexMethod::OpenSearch { options }, MAX_DOCUMENT_COLUMNS)
    };
    if keys.len() + include.len() > max_columns {
        return Err(make_index_error(
            format!("an index can have at most {max_columns} columns"),
            "To store every column of a table, name it in the all_columns setting.",
        ));
    }
    let definition = IndexDefinition { name, table, text: String::new() };
    Ok(IndexStatement { definition, line, method, keys, include, options, predicate })
}

/// The name of a table or an index.
pub fn convert_relation_name(relation: Option<&protobuf::RangeVar>) -> Result<TableName> {
    let relation = relation
        .filter(|relation| relation.catalogname.is_empty())
        .ok_or_else(|| make_syntax_error("a name cannot be qualified with a database"))?;
    let schema = if relation.schemaname.is_empty() { DEFAULT_SCHEMA } else { &relation.schemaname };
    Ok(TableName::new(schema, &relation.relname))
}

fn make_index_error(message: impl Into<String>, hint: &str) -> ClientError {
    ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(hint)
}

fn get_element(node: &protobuf::Node) -> Result<&IndexElem> {
    match get_node(Some(node))? {
        NodeEnum::IndexElem(element) => Ok(element),
        _ => Err(make_unsupported_error("this kind of key")),
    }
}

fn convert_key(key: &IndexElem, input: &ParserInput<'_>) -> Result<OrderItem> {
    let mut node = match key.expr.as_deref() {
        None => Node::Column { qualifier: Vec::new(), name: key.name.clone() },
        expression => convert_expression(expression, input, 0)?,
    };
    if let Some(collation) = read_names(&key.collation)?.pop() {
        node = Node::Collate(Box::new(node), collation);
    }
    read_names(&key.opclass)?.last().map_or(Ok(()), |name| check_operator_class(name))?;
    reject_unsupported(&[(!key.opclassopts.is_empty(), "an option of an operator class")])?;
    Ok(build_order_item(node, key.ordering(), key.nulls_ordering()))
}

fn convert_included_column(node: &protobuf::Node) -> Result<String> {
    let element = get_element(node)?;
    let is_plain_column = element.expr.is_none()
        && element.collation.is_empty()
        && element.opclass.is_empty()
        && element.ordering() == SortByDir::SortbyDefault
        && element.nulls_ordering() == SortByNulls::SortbyNullsDefault;
    reject_unsupported(&[(!is_plain_column, "anything but the name of a column in INCLUDE")])?;
    Ok(element.name.clone())
}

/// Accepts the classes that give a type's default order, or the byte order of text.
fn check_operator_class(name: &str) -> Result<()> {
    #[rustfmt::skip]
    const CLASS_PREFIXES: &[&str] = &[
        "bool", "bpchar", "bpchar_pattern", "bytea", "cidr", "citext", "citext_pattern", "date",
        "enum", "float4", "float8", "inet", "int2", "int4", "int8", "numeric", "text",
        "text_pattern", "time", "timestamp", "timestamptz", "uuid", "varchar", "varchar_pattern",
    ];
    if name.strip_suffix("_ops").is_some_and(|prefix| CLASS_PREFIXES.contains(&prefix)) {
        return Ok(());
    }
    Err(make_unsupported_error(format!("the operator class {}", quote_identifier(name))))
}

fn convert_option(node: &protobuf::Node, input: &ParserInput<'_>) -> Result<(String, String)> {
    let (option, value) = read_option(node)?;
    let value = match get_node(option.arg.as_deref()) {
        // An integer has no location. In a valid option, it has the first digits after the name.
        Ok(NodeEnum::Integer(integer)) => input.read_integer(integer.ival, option.location),
        _ => value,
    };
    Ok((option.defname.clone(), value))
}

/// Postgres's options configure its own pages, so they are accepted and have no effect.
fn check_btree_options(options: &[(String, String)]) -> Result<()> {
    let known_names = ["fillfactor", "deduplicate_items", "vacuum_cleanup_index_scale_factor"];
    let unknown_option = options.iter().find(|(name, _)| !known_names.contains(&name.as_str()));
    unknown_option.map_or(Ok(()), |(name, _)| {
        Err(make_index_error(format!("a btree index has no option {name}"), "Leave it out."))
    })
}

fn check_document_columns(keys: &[OrderItem]) -> Result<()> {
    let is_plain_column = |key: &OrderItem| {
        matches!(key.node, Node::Column { .. }) && !key.descending && !key.nulls_first
    };
    keys.iter().find(|key| !is_plain_column(key)).map_or(Ok(()), |key| {
        let message = format!("an opensearch index cannot hold {}", format_key(key));
        Err(make_index_error(message, "List plain columns, with no order."))
    })
}
