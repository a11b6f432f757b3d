//! The byte format of keys. Keys are stored, so it must not change.
//!
//! ```text
//! NULL    = 00 or ff               first or last. No value's key starts with either.
//! integer = 09 + n                 n from 0 to 236
//!         | f5 + length, bytes     above that; big-endian
//!         | 09 - length, bytes     negative; two's complement without the leading ff bytes
//! string  = 01, bytes, 00          with 00 written as 01 01, and 01 as 01 02
//! uuid    = 01, 16 bytes
//! inet    = address length, network, prefix length, [address, unless the prefix is all of it]
//! numeric = class                  -Infinity 01, zero 03, Infinity 05, NaN 06
//!         | 04, magnitude | 02, inverted magnitude
//! magnitude = integer weight, (base-10000 digit + 256, in two bytes)…, 00
//! ```
//!
//! Booleans, dates and times are encoded as integers. So are floats, by their bits, and enum
//! labels, by the bits of their `enumsortorder`. A type that cannot be indexed is encoded as the
//! string of its canonical form. A descending key has every byte inverted, unless it is NULL.

use memchr::{memchr, memchr2};

use crate::codec::integer;
use crate::codec::network::Network;
use crate::codec::numeric::{Numeric, NumericClass};

pub(super) const NOT_NULL_TAG: u8 = 0x01;
pub(super) const TERMINATOR: u8 = 0x00;
pub(super) const ESCAPE: u8 = 0x01;
const ZERO_TAG: u8 = 0x09;
const MAX_INLINE_TAG: u8 = 0xf5;
const NEGATIVE: u8 = NumericClass::Negative as u8;
const POSITIVE: u8 = NumericClass::Positive as u8;

/// Maps a float to an integer in Postgres's order: both zeros are equal, and NaN is the greatest.
pub(crate) fn encode_ordered_f32(value: f32) -> i64 {
    let magnitude = if value.is_nan() { i64::from(i32::MAX) } else { value.abs().to_bits().into() };
    if value < 0.0 { -magnitude } else { magnitude }
}

pub(super) fn encode_ordered_f64(value: f64) -> i64 {
    let magnitude = if value.is_nan() { i64::MAX } else { value.abs().to_bits() as i64 };
    if value < 0.0 { -magnitude } else { magnitude }
}

pub(super) fn apply_mask(bytes: &mut [u8], mask: u8) {
    if mask != 0 {
        bytes.iter_mut().for_each(|byte| *byte ^= mask);
    }
}

pub(super) fn push_integer(number: i64, out: &mut Vec<u8>) {
    if (0..=i64::from(MAX_INLINE_TAG - ZERO_TAG)).contains(&number) {
        return out.push(ZERO_TAG + number as u8);
    }
    let magnitude = if number < 0 { !number } else { number };
    let length = 8 - (magnitude | 1).leading_zeros() as u8 / 8;
    out.push(if number < 0 { ZERO_TAG - length } else { MAX_INLINE_TAG + length });
    integer::encode(number, length.into(), out);
}

pub(super) fn push_unterminated_string(mut bytes: &[u8], out: &mut Vec<u8>) {
    out.push(NOT_NULL_TAG);
    while let Some(offset) = memchr2(TERMINATOR, ESCAPE, bytes) {
        out.extend_from_slice(&bytes[..offset]);
        out.extend_from_slice(&[ESCAPE, bytes[offset] + 1]);
        bytes = &bytes[offset + 1..];
    }
    out.extend_from_slice(bytes);
}

pub(super) fn push_numeric(value: &[u8], out: &mut Vec<u8>) {
    let number = Numeric::decode(value);
    out.push(number.class as u8);
    if matches!(number.class, NumericClass::Negative | NumericClass::Positive) {
        let start = out.len();
        push_integer(number.weight.into(), out);
        out.extend(number.iter_digits().flat_map(|digit| (digit.min(9999) + 256).to_be_bytes()));
        out.push(TERMINATOR);
        apply_mask(
            &mut out[start..],
            if number.class == NumericClass::Negative { 0xff } else { 0 },
        );
    }
}

pub(super) fn push_network(value: &[u8], out: &mut Vec<u8>) {
    let (length, network, prefix, address) = Network::decode(value).get_sort_key();
    out.push(length);
    out.extend_from_slice(&network.to_be_bytes()[..length.into()]);
    out.push(prefix);
    if prefix < length * 8 {
        out.extend_from_slice(&address.to_be_bytes()[..length.into()]);
    }
}

/// Consumes keys from the front of `rest`. Each method returns `None` if the key is malformed.
pub(super) struct KeyReader<'a> {
    pub rest: &'a [u8],
    /// XORed with each byte: `ff` for a descending key.
    pub mask: u8,
}

impl<'a> KeyReader<'a> {
    fn read_byte(&mut self) -> Option<u8> {
        Some(self.rest.split_off_first()? ^ self.mask)
    }

    pub fn read_bytes(
        &mut self,
        length: usize,
    ) -> Option<impl ExactSizeIterator<Item = u8> + use<'a>> {
        let mask = self.mask;
        Some(self.rest.split_off(..length)?.iter().map(move |byte| byte ^ mask))
    }

    pub fn read_integer(&mut self) -> Option<i64> {
        let (sign_extension, length) = match self.read_byte()? {
            tag @ ZERO_TAG..=MAX_INLINE_TAG => return Some((tag - ZERO_TAG).into()),
            tag @ ..ZERO_TAG => (-1, ZERO_TAG - tag),
            tag => (0, tag - MAX_INLINE_TAG),
        };
        let bytes = self.read_bytes(length.into()).filter(|_| length <= 8)?;
        Some(bytes.fold(sign_extension, |number, byte| number << 8 | i64::from(byte)))
    }

    /// Returns the bytes of a string without unescaping them.
    pub fn read_string(&mut self) -> Option<impl ExactSizeIterator<Item = u8> + use<'a>> {
        self.read_byte().filter(|&tag| tag == NOT_NULL_TAG)?;
        let bytes = self.read_bytes(memchr(TERMINATOR ^ self.mask, self.rest)?)?;
        self.read_byte()?;
        Some(bytes)
    }

    pub fn skip_numeric(&mut self) -> Option<()> {
        match self.read_byte()? {
            NEGATIVE => self.mask = !self.mask,
            POSITIVE => {}
            _ => return Some(()),
        }
        self.read_integer()?;
        while self.read_byte()? != TERMINATOR {
            self.read_byte()?;
        }
        Some(())
    }

    pub fn read_network(&mut self) -> Option<Network> {
        let length = self.read_byte().filter(|length| matches!(length, 4 | 16))?;
        let network = Network::decode_address(self.read_bytes(length.into())?);
        let prefix = self.read_byte()?;
        let address = if prefix < length * 8 {
            Network::decode_address(self.read_bytes(length.into())?)
        } else {
            network
        };
        Some(Network { length, prefix, address })
    }
}
