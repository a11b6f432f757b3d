//! The mappings and settings of a new index: defaults from the column types, and the user's options.

use outrigger_query::SearchOptions;
use outrigger_value::{Kind, Type};
use serde_json::{Map, Value, json};

use crate::progress::IndexMeta;

const REFRESH_INTERVAL_SETTING: &str = "index.refresh_interval";

/// How long the cluster keeps the version of a deleted document. A fence cannot stop a request that
/// a node has already routed to a shard, so this must exceed any stall of a node.
const GC_DELETES: &str = "5m";

/// Lucene refuses a term of more than 32,766 bytes, and a character has up to four.
const MAX_TERM_CHARS: usize = 8191;

pub fn build_create_index_body(
    mut properties: Map<String, Value>,
    options: &SearchOptions,
    meta: &IndexMeta,
    write_alias: &str,
) -> Value {
    let mut mappings = options.mappings.clone();
    if let Some(Value::Object(user_properties)) = mappings.remove("properties") {
        properties.extend(user_properties);
    }
    mappings.insert("properties".into(), properties.into());
    let user_meta = mappings.remove("_meta").unwrap_or_default();
    mappings.insert("_meta".into(), build_meta_mapping(user_meta, meta));
    let mut settings = options.settings.clone();
    settings.entry("index.gc_deletes").or_insert(GC_DELETES.into());
    // No alias points at the index while it is filled.
    settings.insert(REFRESH_INTERVAL_SETTING.into(), "-1".into());
    json!({"mappings": mappings, "settings": settings, "aliases": {write_alias: {}}})
}

/// The settings that change once an index is filled. `null` is the cluster's default.
pub fn build_post_reindex_settings(options: &SearchOptions) -> Value {
    json!({REFRESH_INTERVAL_SETTING: options.settings.get(REFRESH_INTERVAL_SETTING)})
}

/// All of `_meta`, which the cluster replaces as a unit.
pub fn build_meta_mapping(mut user_meta: Value, meta: &IndexMeta) -> Value {
    user_meta["outrigger"] = json!(meta);
    user_meta
}

/// Postgres has values that these types lack, such as NaN and `infinity`. The document keeps them,
/// and is found by its other fields.
pub fn build_field_mapping(ty: &Type) -> Value {
    let build_lenient_mapping = |name: &str| json!({"type": name, "ignore_malformed": true});
    match ty.get_element_type().unwrap_or(ty).get_kind() {
        Kind::Bool => json!({"type": "boolean"}),
        Kind::Int2 => json!({"type": "short"}),
        Kind::Int4 => json!({"type": "integer"}),
        Kind::Int8 | Kind::Oid => json!({"type": "long"}),
        Kind::Float4 => build_lenient_mapping("float"),
        Kind::Float8 | Kind::Numeric => build_lenient_mapping("double"),
        Kind::Date | Kind::Timestamp | Kind::TimestampTz => build_lenient_mapping("date"),
        Kind::Json | Kind::Jsonb => json!({"type": "object", "enabled": false}),
        Kind::Bytea => json!({"type": "keyword", "index": false, "doc_values": false}),
        Kind::Text | Kind::Varchar | Kind::Citext => {
            json!({"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}})
        }
        _ => json!({"type": "keyword", "ignore_above": MAX_TERM_CHARS}),
    }
}
