//! `inet` and `cidr`.
//!
//! ```text
//! family (2 or 3), prefix length, whether it is a cidr, address length (4 or 16), address
//! ```

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::scan::validate_utf8;
use super::{CodecError, CodecResult, integer};
use crate::Kind;

pub(crate) struct Network {
    /// The length of the address in bytes: 4 or 16.
    pub length: u8,
    pub prefix: u8,
    /// An IPv4 address occupies the 32 high bits.
    pub address: u128,
}

impl Network {
    pub fn decode(value: &[u8]) -> Network {
        let (&[_, prefix, _, length], address) =
            value.split_first_chunk().unwrap_or((&[0; 4], &[]));
        let length = if length == 16 { 16 } else { 4 };
        Network { length, prefix, address: Network::decode_address(address.iter().copied()) }
    }

    pub fn decode_address(bytes: impl IntoIterator<Item = u8>) -> u128 {
        let mut address = [0; 16];
        address.iter_mut().zip(bytes).for_each(|(slot, byte)| *slot = byte);
        u128::from_be_bytes(address)
    }

    fn get_network_address(&self) -> u128 {
        self.address & !u128::MAX.checked_shr(self.prefix.into()).unwrap_or(0)
    }

    /// A tuple whose order is Postgres's order of network addresses.
    pub fn get_sort_key(&self) -> (u8, u128, u8, u128) {
        (self.length, self.get_network_address(), self.prefix, self.address)
    }

    pub fn write(&self, kind: Kind, out: &mut Vec<u8>) {
        let family = if self.length == 4 { 2 } else { 3 };
        out.extend([family, self.prefix, u8::from(kind == Kind::Cidr), self.length]);
        out.extend_from_slice(&self.address.to_be_bytes()[..self.length.into()]);
    }

    fn write_checked(&self, kind: Kind, out: &mut Vec<u8>) -> Option<()> {
        let has_valid_host_bits = kind == Kind::Inet || self.get_network_address() == self.address;
        (self.prefix <= self.length * 8 && has_valid_host_bits).then(|| self.write(kind, out))
    }

    pub fn print(&self, always_prints_prefix: bool, out: &mut Vec<u8>) {
        let address = match (self.length, u32::try_from(self.address)) {
            (4, _) => Ipv4Addr::from((self.address >> 96) as u32).to_string(),
            // Postgres prints the deprecated IPv4-compatible form.
            (_, Ok(low @ 0x1_0000..)) => format!("::{}", Ipv4Addr::from(low)),
            _ => Ipv6Addr::from(self.address).to_string(),
        };
        out.extend_from_slice(address.as_bytes());
        if always_prints_prefix || self.prefix != self.length * 8 {
            out.push(b'/');
            integer::print(self.prefix.into(), out);
        }
    }
}

pub(super) fn parse(text: &[u8], kind: Kind, out: &mut Vec<u8>) -> CodecResult {
    let text = validate_utf8(text)?;
    let (address, prefix) = text.split_once('/').map_or((text, None), |(a, p)| (a, Some(p)));
    let (length, address) = match address.parse() {
        Ok(IpAddr::V4(address)) => (4, u128::from(address.to_bits()) << 96),
        Ok(IpAddr::V6(address)) => (16, address.to_bits()),
        // Postgres has abbreviations such as 10/8.
        Err(_) if text.starts_with(|c: char| c.is_ascii_digit()) || text.contains(':') => {
            return Err(CodecError::UnsupportedFormat);
        }
        Err(_) => return Err(CodecError::InvalidSyntax),
    };
    let prefix = match prefix {
        None => length * 8,
        Some(digits) if matches!(digits.as_bytes(), [b'0' | b'+', _, ..]) => {
            return Err(CodecError::UnsupportedFormat);
        }
        Some(digits) => digits.parse().map_err(|_| CodecError::InvalidSyntax)?,
    };
    Network { length, prefix, address }.write_checked(kind, out).ok_or(CodecError::InvalidSyntax)
}

pub(super) fn read_binary(bytes: &[u8], kind: Kind, out: &mut Vec<u8>) -> CodecResult {
    match (bytes, bytes.len()) {
        ([2, _, _, 4, ..], 8) | ([3, _, _, 16, ..], 20) => {
            Network::decode(bytes).write_checked(kind, out).ok_or(CodecError::InvalidBinary)
        }
        _ => Err(CodecError::InvalidBinary),
    }
}
