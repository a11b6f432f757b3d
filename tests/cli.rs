//! The subcommands: their output, exit codes and effects.

mod advise;
mod check;
mod help;
mod lifecycle;
mod packaging;
mod query;
mod remedies;
mod run;
mod status;
mod teardown;
mod terminal;

use serde_json::Value;

use crate::support::*;

/// Returns `json` with each scalar replaced by its type name, and each array truncated to its first
/// element.
fn to_json_shape(json: &Value) -> Value {
    match json {
        Value::Null => Value::Null,
        Value::Bool(_) => "boolean".into(),
        Value::Number(_) => "number".into(),
        Value::String(_) => "string".into(),
        Value::Array(items) => items.iter().take(1).map(to_json_shape).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(key, value)| (key.clone(), to_json_shape(value))).collect()
        }
    }
}

/// Asserts that `output` has `expected_code`, and that its stdout or stderr contains
/// `expected_text`.
#[track_caller]
fn assert_output_contains(output: &Output, expected_code: i32, expected_text: &str) {
    let text = collapse_whitespace(&format!("{} {}", output.stdout, output.stderr));
    assert!(
        output.code == Some(expected_code) && text.contains(expected_text),
        "expected exit code {expected_code} and text {expected_text:?}: {output:#?}"
    );
}
