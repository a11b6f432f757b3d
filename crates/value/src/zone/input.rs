//! Client input whose value depends on time zone rules: `timestamptz`, and arrays of it.

use super::Zone;
use crate::codec::ValueOrigin;
use crate::codec::array::Array;
use crate::error::refuse;
use crate::{Kind, Result, Type, ValueError};

impl Type {
    /// Like [`Type::read_input`], but resolves a zone name in `text` as the session's `zone` does.
    ///
    /// Fails with [`ValueError::UnknownTimeZone`] if it needs rules that are not measured yet, and
    /// with [`ValueError::NeedsTimeZone`] if it needs a session and `zone` is `None`.
    pub fn read_session_input(
        &self,
        text: &[u8],
        zone: Option<&Zone>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        match self.get_element_type() {
            None if self.get_kind() == Kind::TimestampTz => read_timestamptz(self, text, zone, out),
            Some(element) if element.get_kind() == Kind::TimestampTz => {
                let mut text_array = Vec::new();
                Type::text().to_array_type()?.read_text_from(
                    text,
                    ValueOrigin::Client(None),
                    &mut text_array,
                )?;
                let read_element =
                    |item: &[u8], out: &mut Vec<u8>| read_timestamptz(element, item, zone, out);
                Array::parse(&text_array)
                    .and_then(|array| array.map_elements(element, out, read_element))
                    .map_err(|error| self.convert_codec_error(error, text))
            }
            _ => self.read_text_from(text, ValueOrigin::Client(zone), out),
        }
    }
}

fn read_timestamptz(ty: &Type, text: &[u8], zone: Option<&Zone>, out: &mut Vec<u8>) -> Result<()> {
    // Of the supported spellings, only `Area/City`, `UTC` and `GMT` contain one of these bytes.
    if !text.iter().any(|byte| matches!(byte, b'/' | b'U' | b'u' | b'G' | b'g')) {
        let rules_error = zone.and_then(|zone| zone.require_rules().err());
        let origin = ValueOrigin::Client(zone.filter(|_| rules_error.is_none()));
        return match (ty.read_text_from(text, origin, out), rules_error) {
            (Err(ValueError::NeedsTimeZone), Some(error)) => Err(error),
            (result, _) => result,
        };
    }
    // A spelling error is reported before a missing zone.
    ty.read_text_from(text, ValueOrigin::Client(None), &mut Vec::new())?;
    let session_zone = zone.ok_or(ValueError::NeedsTimeZone)?;
    let text = String::from_utf8_lossy(text);
    let Some(slash_offset) = text.find('/') else {
        // From Postgres 18, the abbreviations of the session's zone take precedence.
        let upper_case = text.to_ascii_uppercase();
        let is_redefined = |name: &&str| {
            upper_case.contains(name) && session_zone.has_redefined_abbreviation(name)
        };
        if let Some(name) = ["UTC", "GMT"].into_iter().find(is_redefined) {
            let setting = session_zone.get_name();
            refuse!("{name} is ambiguous under TimeZone = '{setting}'; write the offset +00");
        }
        return ty.read_text_from(text.as_bytes(), ValueOrigin::Client(None), out);
    };
    let prefix =
        text[..slash_offset].trim_end_matches(|character: char| character.is_ascii_alphabetic());
    let rest = &text[prefix.len()..];
    let (name, suffix) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
    let named_zone = Zone::find_by_name(name, session_zone.0.registry.as_ref())
        .ok_or_else(|| ValueError::UnknownTimeZone(name.to_owned()))?;
    named_zone.require_rules()?;
    ty.read_text_from(
        [prefix, suffix].concat().as_bytes(),
        ValueOrigin::Client(Some(&named_zone)),
        out,
    )
}
