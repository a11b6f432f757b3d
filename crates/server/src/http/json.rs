//! Parameters from JSON, and rows to JSON, with no number passing through a float.

use outrigger_pg::{ClientError, SqlState};
use outrigger_query::{ResultColumn, RowEncoder};
use outrigger_value::{Datum, TextStyle};
use serde_json::value::RawValue;
use smallvec::SmallVec;

use crate::executor::Arguments;
use crate::refusal::Result;

/// Converts each parameter to Postgres's text format: a string's contents, a number's digits,
/// or an array literal.
pub fn parse_arguments(parameters: &[&RawValue]) -> serde_json::Result<Arguments> {
    let mut arguments = Arguments::default();
    for parameter in parameters {
        let text = if parameter.get().starts_with('[') {
            Some(format_array_literal(parameter)?)
        } else {
            parse_scalar(parameter)?
        };
        arguments.push(text.as_deref().map(str::as_bytes), None);
    }
    Ok(arguments)
}

fn parse_scalar(json: &RawValue) -> serde_json::Result<Option<String>> {
    match json.get() {
        text if text == "null" || text.starts_with('"') => serde_json::from_str(text),
        text => Ok(Some(text.to_owned())),
    }
}

fn format_array_literal(json: &RawValue) -> serde_json::Result<String> {
    let mut literal = String::from("{");
    for (index, item) in serde_json::from_str::<Vec<&RawValue>>(json.get())?.into_iter().enumerate()
    {
        literal.push_str(if index == 0 { "" } else { "," });
        match parse_scalar(item)? {
            None => literal.push_str("NULL"),
            Some(_) if item.get().starts_with('[') => {
                return Err(serde::de::Error::custom("an array in `params` has one dimension"));
            }
            Some(text) => {
                literal.extend(["\"", &text.replace('\\', r"\\").replace('"', "\\\""), "\""])
            }
        }
    }
    Ok(literal + "}")
}

/// Writes each row as an object.
#[derive(Clone)]
pub struct JsonRowEncoder(pub TextStyle);

impl RowEncoder for JsonRowEncoder {
    fn check_columns(&self, columns: &[ResultColumn]) -> Result<()> {
        columns.iter().try_for_each(|column| column.ty.require_text(&self.0))?;
        let mut names: SmallVec<&str, 16> = columns.iter().map(|column| &*column.name).collect();
        names.sort_unstable();
        let Some([name, _]) = names.array_windows().find(|[a, b]| a == b) else { return Ok(()) };
        let message =
            format!("two result columns are named \"{name}\", and JSON can hold only one");
        Err(ClientError::new(SqlState::DUPLICATE_COLUMN, message).with_hint("Rename one with AS."))
    }

    fn get_text_style(&self, _: usize) -> Option<&TextStyle> {
        Some(&self.0)
    }

    fn begin_row(&self, row_index: u64, _: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(if row_index == 0 { b"{" } else { b",{" });
    }

    fn encode_value(
        &self,
        column_index: usize,
        column: &ResultColumn,
        value: Datum<'_>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        out.extend_from_slice(if column_index == 0 { b"" } else { b"," });
        serde_json::to_writer(&mut *out, &column.name).expect("writing to a Vec cannot fail");
        out.push(b':');
        match value {
            Some(value) => column.ty.write_json(value, &self.0, out)?,
            None => out.extend_from_slice(b"null"),
        }
        Ok(())
    }

    fn end_row(&self, _: usize, out: &mut Vec<u8>) {
        out.push(b'}');
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn array_elements_are_preserved_as_text() {
        let json = RawValue::from_string(r#"[1e400, null, "NULL", "a\",\\}"]"#.into()).unwrap();
        assert_eq!(format_array_literal(&json).unwrap(), r#"{"1e400",NULL,"NULL","a\",\\}"}"#);
    }
}
