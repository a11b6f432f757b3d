//! Opaque types, which are stored as their text output. Decides when that text is what Postgres
//! would return, and when it identifies a value.

use super::{CodecError, CodecResult};
use crate::collation::is_ambiguous_encoding;
use crate::error::{format_excerpt, refuse};
use crate::{ByteaOutput, Kind, Result, TextStyle, Type, ValueError};
use outrigger_pg::Oid;

/// point, lseg, path, box, polygon, line and circle.
const GEOMETRY_OIDS: [u32; 7] = [600, 601, 602, 603, 604, 628, 718];
/// aclitem, regclass and the other `reg*` types. Their text depends on object names and
/// `search_path`.
const OBJECT_NAME_OIDS: [u32; 12] =
    [24, 1033, 2202, 2203, 2204, 2205, 2206, 3734, 3769, 4089, 4096, 4191];
const TSVECTOR: Oid = Oid(3614);
const TSQUERY: Oid = Oid(3615);

impl Type {
    /// Fails if `write_text` and `write_json` would, so that the error precedes the first row. The
    /// stored text of an opaque value is exact only under the settings that produced it.
    pub fn require_text(&self, style: &TextStyle) -> Result<()> {
        if self.get_kind() != Kind::Opaque {
            return Ok(());
        }
        self.require_stable_text()?;
        let contains_kind = |kind| self.contains_type(&|component| component.get_kind() == kind);
        let has_floats = || {
            let is_geometry = |component: &Type| GEOMETRY_OIDS.contains(&component.get_oid().0);
            let has_geometry = self
                .contains_type(&|component| is_geometry(component) || component.0.name == "cube");
            contains_kind(Kind::Float4) || contains_kind(Kind::Float8) || has_geometry
        };
        let required_setting = match style {
            _ if self.contains_type(&|component| component.0.has_mutable_output) => refuse!(
                "type {self} cannot be returned unless every role of the source has the same \
                 lc_monetary; set it for the server or the database only"
            ),
            _ if contains_kind(Kind::TimestampTz) && !style.zone.is_utc() => "TimeZone = 'UTC'",
            TextStyle { extra_float_digits: ..=0, .. } if has_floats() => "extra_float_digits = 1",
            TextStyle { bytea_output: ByteaOutput::Escape, .. } if contains_kind(Kind::Bytea) => {
                "bytea_output = 'hex'"
            }
            _ => return Ok(()),
        };
        refuse!("type {self} can be returned only with SET {required_setting}")
    }

    /// Fails unless the stored form of this type identifies one value permanently, in a database
    /// whose encoding is `database_encoding`.
    pub fn require_row_key(&self, database_encoding: &str) -> Result<()> {
        self.require_stable_text()?;
        // The output of tsquery omits parentheses that affect comparison, and that of seg has six
        // digits.
        let is_lossy = |component: &Type| {
            component.get_oid() == TSQUERY
                || (component.is_extension_scalar() && component.0.name == "seg")
        };
        if self.contains_type(&is_lossy) {
            refuse!("different values of type {self} can have the same text");
        }
        let has_ambiguous_text = |component: &Type| match component.get_kind() {
            Kind::Enum => component.0.labels.array_windows().any(|[a, b]| a.text == b.text),
            Kind::Opaque => component.get_oid() == TSVECTOR || component.is_extension_scalar(),
            kind => kind.is_string() || kind == Kind::Jsonb,
        };
        if is_ambiguous_encoding(database_encoding) && self.contains_type(&has_ambiguous_text) {
            refuse!("different {database_encoding} values of type {self} can be the same in UTF8");
        }
        Ok(())
    }

    /// Fails if the text of a value can change while the stream and the type's catalog rows do not.
    fn require_stable_text(&self) -> Result<()> {
        if self.contains_type(&|component| OBJECT_NAME_OIDS.contains(&component.get_oid().0)) {
            refuse!("type {self} holds names of database objects, which cannot be kept exact");
        }
        if self.contains_type(&|component| {
            component.0.has_mutable_output && component.get_oid() != Oid::MONEY
        }) {
            refuse!(
                "type {self} has an output function that is not IMMUTABLE, so its text can change"
            );
        }
        Ok(())
    }

    fn is_extension_scalar(&self) -> bool {
        self.get_kind() == Kind::Opaque
            && !self.get_oid().is_builtin()
            && !self.has_component_types()
    }
}

/// Fails if `text` was printed while an enum or a composite in `ty` had other labels or attributes.
/// The catalog cannot show one that was added and then renamed or dropped.
pub(super) fn check_members(ty: &Type, text: &[u8]) -> CodecResult {
    let check_item = |component: &Type, item: &[u8]| match item {
        _ if item.is_empty() || !component.is_alterable() => Ok(()),
        [b'"', quoted @ .., b'"'] => check_members(component, &unescape_item(quoted)),
        _ => check_members(component, item),
    };
    match (&ty.0.component_types[..], text) {
        _ if ty.get_kind() == Kind::Enum => check_label(ty, text),
        (components, [b'(', attributes @ .., b')']) if ty.0.is_composite => {
            if split_items(attributes, b",").count() != components.len().max(1)
                || (components.is_empty() && !attributes.is_empty())
            {
                return Err(ValueError::UnknownAttributes { ty: ty.0.name.clone() }.into());
            }
            let mut items = components.iter().zip(split_items(attributes, b","));
            items.try_for_each(|(component, item)| check_item(component, item))
        }
        _ if ty.0.is_composite => Err(CodecError::InvalidSyntax),
        // Only an array type has no array type of its own.
        ([element], _) if ty.get_array_oid() == Oid(0) => {
            let start = memchr::memchr(b'{', text).ok_or(CodecError::InvalidSyntax)?;
            let mut items = split_items(&text[start..], b"{},").filter(|item| *item != b"NULL");
            items.try_for_each(|item| check_item(element, item))
        }
        ([range], [b'{', ranges @ .., b'}']) => check_members(range, ranges),
        ([subtype], bounds) if bounds != b"empty" => {
            split_items(bounds, b"[](),").try_for_each(|item| check_item(subtype, item))
        }
        _ => Ok(()),
    }
}

pub(super) fn check_label(ty: &Type, text: &[u8]) -> CodecResult {
    match ty.find_label(text) {
        Some(_) => Ok(()),
        None => {
            Err(ValueError::UnknownLabel { ty: ty.0.name.clone(), label: format_excerpt(text) }
                .into())
        }
    }
}

/// Splits at the `delimiters` that are outside double quotes. An item keeps its quotes.
fn split_items<'a>(text: &'a [u8], delimiters: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    text.split(move |byte| {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' => is_escaped = true,
            b'"' => is_quoted = !is_quoted,
            _ => return !is_quoted && delimiters.contains(byte),
        }
        false
    })
}

/// An array escapes a quote with a backslash, and a composite or a range with another quote.
fn unescape_item(quoted: &[u8]) -> Vec<u8> {
    let mut bytes = quoted.iter().copied();
    let next_byte = || match bytes.next()? {
        b'\\' | b'"' => bytes.next(),
        byte => Some(byte),
    };
    std::iter::from_fn(next_byte).collect()
}
