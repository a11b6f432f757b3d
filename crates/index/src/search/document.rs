//! From a stored row to a document and its id.
//!
//! An id contains no local identifier, so that every follower gives a row the same id:
//!
//! ```text
//! 42                  a row key of one column, as Postgres prints it
//! eu\,west,42         several columns, with `,` and `\` escaped
//! 42,16405            then, in a partitioned table, the leaf's oid: keys are unique per leaf
//! sha256:9f86d0…      the digest of any of these that is empty, too long, or starts like this
//! ```
//!
//! Where different texts are equal values, such as `1.0` and `1.00`, the id has the key in hex.

use std::io::Write;

use outrigger_value::{Datum, Expr, KeyCodec, Kind, TextStyle, Type};
use sha2::{Digest, Sha256};

use crate::ids::{GenerationId, KeyspaceId};
use crate::row::CorruptionError;
use crate::schema::{Index, Table};
use crate::source_state::TableState;

/// The cluster's limit for `_id`.
const MAX_ID_BYTES: usize = 512;
const DIGEST_PREFIX: &[u8] = b"sha256:";

/// Whether the cluster reserves `name` for a metadata field, and refuses it in a document.
pub fn is_reserved_field(name: &str) -> bool {
    const RESERVED_FIELDS: &str = "_data_stream_timestamp _doc_count _field_names _id _ignored _index \
                            _nested_path _primary_term _routing _seq_no _source _version";
    RESERVED_FIELDS.split(' ').any(|reserved| reserved == name)
}

pub struct DocumentEncoder<'a> {
    table: &'a Table,
    state: &'a TableState,
    predicate: Option<&'a Expr>,
    /// The stored columns that a document has, each with its name as JSON and a colon.
    fields: Vec<(usize, String)>,
    style: TextStyle,
}

impl<'a> DocumentEncoder<'a> {
    pub fn new(table: &'a Table, state: &'a TableState, index: &'a Index) -> Self {
        let mut fields: Vec<(usize, String)> = Vec::new();
        for &column in table.row_key.iter().chain(&index.bound_index.kind.get_columns()) {
            let name = table.columns[column].column.name.as_str();
            // Only a column of the row key can have a reserved name, and the id holds that.
            if !is_reserved_field(name)
                && fields.iter().all(|(existing_column, _)| *existing_column != column)
            {
                fields.push((column, format!("{}:", serde_json::Value::from(name))));
            }
        }
        let predicate = index.bound_index.predicate.as_ref();
        DocumentEncoder { table, state, predicate, fields, style: TextStyle::default() }
    }

    /// The name and type of each field: the row key's columns, then the index's.
    pub fn iter_fields(&self) -> impl Iterator<Item = (&'a str, &'a Type)> {
        let columns = self.fields.iter().map(|(column, _)| &self.table.columns[*column].column);
        columns.map(|column| (column.name.as_str(), &column.ty))
    }

    /// Whether the row has a document at all.
    pub fn includes_row(&self, row: &[Datum<'_>]) -> bool {
        self.predicate.is_none_or(|predicate| predicate.is_true(row))
    }

    pub(super) fn has_equal_fields(
        &self,
        first_row: &[Datum<'_>],
        second_row: &[Datum<'_>],
    ) -> bool {
        self.fields.iter().all(|&(column, _)| first_row[column] == second_row[column])
    }

    /// Appends the id of the row that is stored under `key`.
    pub fn push_id(&self, key: &[u8], out: &mut Vec<u8>) -> Result<(), CorruptionError> {
        let (table, start) = (self.table, out.len());
        let is_list = table.is_partitioned || table.row_key.len() > 1;
        let mut rest = key.get(KeyspaceId::PREFIX_LEN..).ok_or(CorruptionError::Framing)?;
        for (field_index, &column) in table.row_key.iter().enumerate() {
            out.extend((field_index > 0).then_some(b','));
            let value_start = out.len();
            self.push_key_column(&table.columns[column].column.ty, &mut rest, out)?;
            if is_list && out[value_start..].iter().any(needs_escape) {
                for byte in out.split_off(value_start) {
                    out.extend(needs_escape(&byte).then_some(b'\\').into_iter().chain([byte]));
                }
            }
        }
        if table.is_partitioned {
            let generation = GenerationId::from_key(key)
                .and_then(|id| self.state.get_generation(id))
                .ok_or(CorruptionError::Framing)?;
            _ = write!(out, ",{}", generation.leaf.oid);
        }
        let id = &out[start..];
        if id.is_empty() || id.len() > MAX_ID_BYTES || id.starts_with(DIGEST_PREFIX) {
            let digest = compute_digest(id);
            out.truncate(start);
            out.extend(DIGEST_PREFIX.iter().chain(digest.as_bytes()));
        }
        Ok(())
    }

    fn push_key_column(
        &self,
        ty: &Type,
        key: &mut &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), CorruptionError> {
        let codec = KeyCodec::new_ascending(ty);
        if codec.is_lossless() {
            let mut value = Vec::new();
            codec.decode(key, &mut value)?;
            return Ok(ty.write_text(&value, &self.style, out)?);
        }
        let full_key = *key;
        codec.skip(key)?;
        out.extend(hex::encode(&full_key[..full_key.len() - key.len()]).bytes());
        Ok(())
    }

    /// Appends the row's document, as one line of JSON.
    pub fn push_body(&self, row: &[Datum<'_>], out: &mut Vec<u8>) -> Result<(), CorruptionError> {
        for (field_index, (column, label)) in self.fields.iter().enumerate() {
            out.push(if field_index == 0 { b'{' } else { b',' });
            out.extend_from_slice(label.as_bytes());
            let (ty, start) = (&self.table.columns[*column].column.ty, out.len());
            match row[*column] {
                Some(value) => ty.write_json(value, &self.style, out)?,
                None => out.extend_from_slice(b"null"),
            }
            // `json` keeps its white space, and a bulk request is split at line ends.
            if ty.get_element_type().unwrap_or(ty).get_kind() == Kind::Json {
                let line_ends = out[start..].iter_mut().filter(|byte| b"\r\n".contains(byte));
                line_ends.for_each(|byte| *byte = b' ');
            }
        }
        out.push(b'}');
        Ok(())
    }
}

fn needs_escape(byte: &u8) -> bool {
    matches!(byte, b',' | b'\\')
}

/// SHA-256, in hex.
pub fn compute_digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}
