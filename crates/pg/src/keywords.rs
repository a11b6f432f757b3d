//! The keywords that Postgres 18 restricts as identifiers. Both functions take a lower-case word.

/// Whether `word` must be quoted to name a column or table: categories R and T of
/// `pg_get_keywords()`.
///
/// The stored text of an index definition quotes these, so a change to the list rebuilds indexes.
#[rustfmt::skip]
pub fn is_reserved(word: &str) -> bool {
    matches!(
        word,
        "all" | "analyse" | "analyze" | "and" | "any" | "array" | "as" | "asc" | "asymmetric"
        | "authorization" | "binary" | "both" | "case" | "cast" | "check" | "collate" | "collation"
        | "column" | "concurrently" | "constraint" | "create" | "cross" | "current_catalog"
        | "current_date" | "current_role" | "current_schema" | "current_time" | "current_timestamp"
        | "current_user" | "default" | "deferrable" | "desc" | "distinct" | "do" | "else" | "end"
        | "except" | "false" | "fetch" | "for" | "foreign" | "freeze" | "from" | "full" | "grant"
        | "group" | "having" | "ilike" | "in" | "initially" | "inner" | "intersect" | "into" | "is"
        | "isnull" | "join" | "lateral" | "leading" | "left" | "like" | "limit" | "localtime"
        | "localtimestamp" | "natural" | "not" | "notnull" | "null" | "offset" | "on" | "only" | "or"
        | "order" | "outer" | "overlaps" | "placing" | "primary" | "references" | "returning"
        | "right" | "select" | "session_user" | "similar" | "some" | "symmetric" | "system_user"
        | "table" | "tablesample" | "then" | "to" | "trailing" | "true" | "union" | "unique" | "user"
        | "using" | "variadic" | "verbose" | "when" | "where" | "window" | "with"
    )
}

/// Whether `word` must be quoted to name a function or type: category C of `pg_get_keywords()`.
#[rustfmt::skip]
pub fn is_column_name_keyword(word: &str) -> bool {
    matches!(
        word,
        "between" | "bigint" | "bit" | "boolean" | "char" | "character" | "coalesce" | "dec"
        | "decimal" | "exists" | "extract" | "float" | "greatest" | "grouping" | "inout" | "int"
        | "integer" | "interval" | "json" | "json_array" | "json_arrayagg" | "json_exists"
        | "json_object" | "json_objectagg" | "json_query" | "json_scalar" | "json_serialize"
        | "json_table" | "json_value" | "least" | "merge_action" | "national" | "nchar" | "none"
        | "normalize" | "nullif" | "numeric" | "out" | "overlay" | "position" | "precision" | "real"
        | "row" | "setof" | "smallint" | "substring" | "time" | "timestamp" | "treat" | "trim"
        | "values" | "varchar" | "xmlattributes" | "xmlconcat" | "xmlelement" | "xmlexists"
        | "xmlforest" | "xmlnamespaces" | "xmlparse" | "xmlpi" | "xmlroot" | "xmlserialize"
        | "xmltable"
    )
}
