//! Keys: self-delimiting byte strings that compare as their values do.
//!
//! A [`KeyCodec`] belongs to one key part. It is derived from the part's type, collation and
//! direction, and is not stored. Another way to encode values, such as collated text, is another
//! variant of `KeyEncoding`, so its keys are compatible with no others.

mod encoding;
mod format;

use std::cmp::Ordering;
use std::ops::Range;

pub use self::encoding::KeyCapability;
use self::encoding::KeyEncoding;
pub(crate) use self::format::encode_ordered_f32;
use self::format::{KeyReader, apply_mask};
use crate::error::refuse;
use crate::{Datum, Kind, Result, Type, ValueError};

/// The direction of a key part, and the position of its NULLs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Order {
    pub is_descending: bool,
    pub nulls_first: bool,
}

impl Order {
    pub const ASCENDING: Order = Order { is_descending: false, nulls_first: false };
    pub const DESCENDING: Order = Order { is_descending: true, nulls_first: true };

    /// The order that a backward scan gives.
    pub fn to_reversed(self) -> Order {
        Order { is_descending: !self.is_descending, nulls_first: !self.nulls_first }
    }

    fn get_null_byte(self) -> u8 {
        if self.nulls_first { 0x00 } else { 0xff }
    }

    fn get_mask(self) -> u8 {
        if self.is_descending { 0xff } else { 0x00 }
    }
}

/// The range of the first byte of any key except NULL's, for every type and order.
pub const NOT_NULL_KEYS: Range<u8> = 0x01..0xff;

/// The least byte string that is greater than every string that starts with `prefix`, if one
/// exists.
pub fn get_prefix_end(prefix: &[u8]) -> Option<Vec<u8>> {
    let last = prefix.iter().rposition(|&byte| byte != 0xff)?;
    let mut end = prefix[..=last].to_vec();
    end[last] += 1;
    Some(end)
}

/// Encodes and decodes the keys of one key part. Creating one costs a match on the type's kind.
#[derive(Clone, Copy, Debug)]
pub struct KeyCodec<'a> {
    ty: &'a Type,
    encoding: KeyEncoding,
    order: Order,
}

impl<'a> KeyCodec<'a> {
    /// `ty` includes the collation.
    #[inline]
    pub fn new(ty: &'a Type, order: Order) -> Self {
        KeyCodec { ty, encoding: KeyEncoding::from_type(ty), order }
    }

    #[inline]
    pub fn new_ascending(ty: &'a Type) -> Self {
        KeyCodec::new(ty, Order::ASCENDING)
    }

    pub fn get_capability(self) -> KeyCapability {
        self.encoding.get_capability(self.ty)
    }

    /// Whether [`KeyCodec::decode`] returns the exact value. It cannot for a type whose equal
    /// values can differ, such as the numerics `1.0` and `1.00`.
    pub fn is_lossless(self) -> bool {
        self.encoding.is_lossless()
    }

    /// Whether both codecs encode equal values as the same bytes, so that keys from one can be
    /// searched for in an index written by the other. Their capabilities may differ: an index on
    /// text under `en_US.UTF-8` is in the order of `COLLATE "C"`.
    pub fn is_compatible_with(self, other: KeyCodec<'_>) -> bool {
        (self.encoding, self.order) == (other.encoding, other.order)
            && self.ty.is_comparable_with(other.ty)
    }

    /// Appends the key of `datum`.
    #[inline]
    pub fn encode(self, datum: Datum<'_>, out: &mut Vec<u8>) {
        let Some(value) = datum else { return out.push(self.order.get_null_byte()) };
        let start = out.len();
        self.encoding.encode(self.ty, value, out);
        apply_mask(&mut out[start..], self.order.get_mask());
    }

    /// Appends a prefix of the key of every string that starts with `prefix`. For `char(n)` and
    /// `citext`, the keys of other strings can have that prefix too.
    pub fn encode_prefix(self, prefix: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        self.encoding.encode_prefix(self.ty, prefix, out);
        apply_mask(&mut out[start..], self.order.get_mask());
    }

    /// Consumes one key from the front of `keys` and appends its value. Returns false for NULL.
    #[inline]
    pub fn decode(self, keys: &mut &[u8], out: &mut Vec<u8>) -> Result<bool> {
        self.consume_key(keys, |reader| self.encoding.decode(self.ty, reader, out))
    }

    /// Consumes one key from the front of `keys`.
    #[inline]
    pub fn skip(self, keys: &mut &[u8]) -> Result<()> {
        self.consume_key(keys, |reader| self.encoding.skip(reader)).map(drop)
    }

    #[inline]
    fn consume_key(
        self,
        keys: &mut &[u8],
        read_value: impl FnOnce(&mut KeyReader<'_>) -> Option<()>,
    ) -> Result<bool> {
        if let Some(rest) = keys.strip_prefix(&[self.order.get_null_byte()]) {
            *keys = rest;
            return Ok(false);
        }
        let mut reader = KeyReader { rest: keys, mask: self.order.get_mask() };
        read_value(&mut reader).ok_or(ValueError::MalformedKey)?;
        *keys = reader.rest;
        Ok(true)
    }
}

impl Type {
    /// Compares two values as their ascending keys compare.
    #[inline]
    pub fn compare(&self, left: &[u8], right: &[u8]) -> Ordering {
        KeyEncoding::from_type(self).compare(self, left, right)
    }

    /// Whether keys are equal exactly when Postgres finds their values equal. Only such a type can
    /// be an index key or be compared.
    pub fn is_indexable(&self) -> bool {
        KeyCodec::new_ascending(self).get_capability() >= KeyCapability::Equality
    }

    /// Whether the order of keys, and of [`Type::compare`], is Postgres's order.
    pub fn has_key_order(&self) -> bool {
        KeyCodec::new_ascending(self).get_capability() == KeyCapability::Order
    }

    /// Fails, with the cause and the remedy, unless [`Type::is_indexable`] is true.
    pub fn require_equality(&self) -> Result<()> {
        let collation = self.get_locale().get_collation_name();
        match self.get_kind() {
            _ if self.is_indexable() => Ok(()),
            kind if !kind.is_string() => refuse!("values of type {self} cannot be compared"),
            Kind::Citext if self.get_locale().get_default_case_map().is_none() => refuse!(
                "citext cannot be compared exactly under this database's locale; cast it to text, \
                 which does not ignore letter case"
            ),
            _ => refuse!("collation \"{collation}\" is nondeterministic; add COLLATE \"C\""),
        }
    }

    /// Fails, with the cause and the remedy, unless [`Type::has_key_order`] is true.
    pub fn require_order(&self) -> Result<()> {
        self.require_equality()?;
        if !self.has_key_order() {
            refuse!("{}", self.get_locale().format_ordering_error());
        }
        Ok(())
    }
}
