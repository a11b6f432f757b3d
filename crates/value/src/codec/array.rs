//! Arrays, in Postgres's binary format.
//!
//! ```text
//! dimension count, has NULLs, element oid, (length, lower bound)…, (size or -1, element)…
//! ```
//!
//! Every number has four bytes. An empty array has no dimensions.

use smallvec::SmallVec;

use super::scan::is_space;
use super::{CodecError, CodecResult, integer};
use crate::{Datum, Type};

pub(super) const MAX_DIMENSIONS: usize = 6;
/// `FirstGenbkiObjectId`. Higher oids differ between databases, so Postgres accepts a mismatch of
/// the element oid.
const FIRST_ASSIGNED_OID: u32 = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Dimension {
    pub length: i32,
    pub lower_bound: i32,
}

pub(super) type Dimensions = SmallVec<Dimension, MAX_DIMENSIONS>;

/// An array whose header and element lengths are validated.
pub(crate) struct Array<'a> {
    element_oid: u32,
    dimensions: Dimensions,
    elements: &'a [u8],
}

fn take_i32(bytes: &mut &[u8]) -> CodecResult<i32> {
    Ok(integer::decode(bytes.split_off(..4).ok_or(CodecError::InvalidBinary)?) as i32)
}

fn take_element<'a>(bytes: &mut &'a [u8]) -> CodecResult<Datum<'a>> {
    match take_i32(bytes)? {
        -1 => Ok(None),
        size => bytes.split_off(..size as usize).map(Some).ok_or(CodecError::InvalidBinary),
    }
}

impl<'a> Array<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> CodecResult<Self> {
        let rest = &mut bytes;
        let (dimension_count @ 0..=6, 0 | 1, oid) =
            (take_i32(rest)?, take_i32(rest)?, take_i32(rest)?)
        else {
            return Err(CodecError::InvalidBinary);
        };
        let (mut dimensions, mut element_count) =
            (Dimensions::new(), i32::from(dimension_count > 0));
        for _ in 0..dimension_count {
            let (length, lower_bound) = (take_i32(rest)?, take_i32(rest)?);
            let is_in_bounds = length >= 0 && lower_bound.checked_add(length).is_some();
            element_count = element_count
                .checked_mul(length)
                .filter(|_| is_in_bounds)
                .ok_or(CodecError::InvalidBinary)?;
            dimensions.push(Dimension { length, lower_bound });
        }
        if element_count == 0 {
            dimensions.clear();
        }
        let array = Array { element_oid: oid as u32, dimensions, elements: rest };
        (0..element_count).try_for_each(|_| take_element(rest).map(drop))?;
        if rest.is_empty() { Ok(array) } else { Err(CodecError::InvalidBinary) }
    }

    pub fn is_empty(&self) -> bool {
        self.dimensions.is_empty()
    }

    pub fn iter_elements(&self) -> impl Iterator<Item = Datum<'a>> + use<'a> {
        let mut rest = self.elements;
        std::iter::from_fn(move || take_element(&mut rest).ok())
    }

    /// Appends an array with the same dimensions, whose elements `convert` writes.
    pub fn map_elements(
        &self,
        element: &Type,
        out: &mut Vec<u8>,
        mut convert: impl FnMut(&[u8], &mut Vec<u8>) -> crate::Result<()>,
    ) -> CodecResult {
        let has_null = self.iter_elements().any(|item| item.is_none());
        out.extend(encode_header(element, &self.dimensions, has_null));
        self.iter_elements().try_for_each(|item| put_element(item, out, &mut convert))
    }

    /// Appends the elements, nested between `brackets` and separated by commas.
    pub(super) fn print_nested(
        &self,
        [open, close]: [u8; 2],
        out: &mut Vec<u8>,
        mut print: impl FnMut(Datum<'a>, &mut Vec<u8>) -> CodecResult,
    ) -> CodecResult {
        let depth = self.dimensions.len().max(1);
        out.resize(out.len() + depth, open);
        for (item, index) in self.iter_elements().zip(0..) {
            if index > 0 {
                let strides = self.dimensions.iter().rev().scan(1, |stride, dimension| {
                    *stride *= dimension.length;
                    Some(*stride)
                });
                let closed_dimension_count =
                    strides.take_while(|stride| index % stride == 0).count();
                out.resize(out.len() + closed_dimension_count, close);
                out.push(b',');
                out.resize(out.len() + closed_dimension_count, open);
            }
            print(item, out)?;
        }
        out.resize(out.len() + depth, close);
        Ok(())
    }
}

pub(super) fn encode_header(
    element: &Type,
    dimensions: &[Dimension],
    has_null: bool,
) -> impl Iterator<Item = u8> {
    let start = [dimensions.len() as i32, has_null.into(), element.get_declared_oid().0 as i32];
    let bounds = dimensions.iter().flat_map(|dimension| [dimension.length, dimension.lower_bound]);
    start.into_iter().chain(bounds).flat_map(i32::to_be_bytes)
}

pub(super) fn put_element(
    item: Option<&[u8]>,
    out: &mut Vec<u8>,
    write: impl FnOnce(&[u8], &mut Vec<u8>) -> crate::Result<()>,
) -> CodecResult {
    integer::encode(-1, 4, out);
    if let Some(item) = item {
        let start = out.len();
        write(item, out)?;
        let size = i32::try_from(out.len() - start).map_err(|_| CodecError::OutOfRange)?;
        out[start - 4..start].copy_from_slice(&size.to_be_bytes());
    }
    Ok(())
}

/// Encodes `items` as a one-dimensional array.
pub(crate) fn from_list(element: &Type, items: &[Datum<'_>]) -> Vec<u8> {
    let dimension =
        (!items.is_empty()).then_some(Dimension { length: items.len() as i32, lower_bound: 1 });
    let mut out: Vec<u8> =
        encode_header(element, dimension.as_slice(), items.contains(&None)).collect();
    for item in items {
        integer::encode(item.map_or(-1, |item| item.len() as i64), 4, &mut out);
        out.extend_from_slice(item.unwrap_or_default());
    }
    out
}

pub(super) fn read_binary(
    bytes: &[u8],
    element: &Type,
    out: &mut Vec<u8>,
    read_element: impl FnMut(&[u8], &mut Vec<u8>) -> crate::Result<()>,
) -> CodecResult {
    let (array, expected) = (Array::parse(bytes)?, element.get_declared_oid().0);
    if array.element_oid != expected && array.element_oid.max(expected) < FIRST_ASSIGNED_OID {
        return Err(CodecError::InvalidBinary);
    }
    array.map_elements(element, out, read_element)
}

pub(super) fn print(
    value: &[u8],
    out: &mut Vec<u8>,
    print_element: impl Fn(&[u8], &mut Vec<u8>) -> CodecResult,
) -> CodecResult {
    let array = Array::parse(value)?;
    if array.dimensions.iter().any(|dimension| dimension.lower_bound != 1) {
        for Dimension { length, lower_bound } in &array.dimensions {
            out.extend_from_slice(
                format!("[{lower_bound}:{}]", lower_bound + (length - 1)).as_bytes(),
            );
        }
        out.push(b'=');
    }
    let mut text = Vec::new();
    array.print_nested(*b"{}", out, |item, out| {
        let Some(item) = item else {
            out.extend_from_slice(b"NULL");
            return Ok(());
        };
        text.clear();
        print_element(item, &mut text)?;
        let needs_quoting = |&byte: &u8| is_space(byte) || b"{},\"\\".contains(&byte);
        let is_quoted =
            text.is_empty() || text.eq_ignore_ascii_case(b"null") || text.iter().any(needs_quoting);
        out.extend(is_quoted.then_some(b'"'));
        for &byte in &text {
            out.extend(matches!(byte, b'"' | b'\\').then_some(b'\\'));
            out.push(byte);
        }
        out.extend(is_quoted.then_some(b'"'));
        Ok(())
    })
}
