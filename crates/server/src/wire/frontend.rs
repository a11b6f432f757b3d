//! Decodes frontend messages without copying them.
//!
//! ```text
//! startup = length:i32 code:i32 body      the first message, and the one after a TLS request
//! message = tag:u8 length:i32 body
//! ```
//!
//! A length includes its own four bytes. Trailing bytes in a body are rejected.

use outrigger_pg::cursor::{Cursor, MalformedMessage};
use outrigger_pg::{ClientError, Oid, SqlState};
use smallvec::SmallVec;

use crate::session::Formats;

const PROTOCOL_MAJOR: i32 = 3;
const CANCEL_REQUEST_CODE: i32 = 80877102;
const SSL_REQUEST_CODE: i32 = 80877103;
const GSSENC_REQUEST_CODE: i32 = 80877104;

#[derive(Debug, PartialEq, Eq)]
pub enum StartupPacket<'a> {
    Tls,
    Gss,
    Cancel { process_id: i32, secret: &'a [u8] },
    Startup { minor_version: i32, parameters: Vec<(&'a str, &'a str)> },
}

#[derive(Debug, PartialEq, Eq)]
pub enum Message<'a> {
    Query(&'a str),
    Parse { name: &'a str, sql: &'a str, types: Vec<Oid> },
    Bind(Bind<'a>),
    Describe(Target, &'a str),
    Execute { portal: &'a str, max_rows: Option<u64> },
    Close(Target, &'a str),
    Flush,
    Sync,
    FunctionCall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Statement,
    Portal,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Bind<'a> {
    pub portal: &'a str,
    pub statement: &'a str,
    pub parameter_formats: Formats,
    pub parameters: SmallVec<Option<&'a [u8]>, 8>,
    pub result_formats: Formats,
}

impl<'a> StartupPacket<'a> {
    pub fn decode(body: &'a [u8]) -> Result<Self, ClientError> {
        let mut body = Cursor(body);
        let startup_packet = match body.read_i32()? {
            SSL_REQUEST_CODE => StartupPacket::Tls,
            GSSENC_REQUEST_CODE => StartupPacket::Gss,
            CANCEL_REQUEST_CODE => {
                return Ok(StartupPacket::Cancel { process_id: body.read_i32()?, secret: body.0 });
            }
            version if version >> 16 == PROTOCOL_MAJOR => {
                let mut parameters = Vec::new();
                while let Some(name) = Some(body.read_string()?).filter(|name| !name.is_empty()) {
                    parameters.push((name, body.read_string()?));
                }
                StartupPacket::Startup { minor_version: version & 0xffff, parameters }
            }
            _ => {
                let message = "unsupported frontend protocol: the server supports version 3";
                return Err(ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message));
            }
        };
        body.expect_end()?;
        Ok(startup_packet)
    }
}

impl<'a> Message<'a> {
    pub fn decode(tag: u8, body: &'a [u8]) -> Result<Self, ClientError> {
        let mut body = Cursor(body);
        let message = match tag {
            b'Q' => Message::Query(body.read_string()?),
            b'P' => Message::Parse {
                name: body.read_string()?,
                sql: body.read_string()?,
                types: body.read_list(Cursor::read_oid)?,
            },
            b'B' => Message::Bind(Bind {
                portal: body.read_string()?,
                statement: body.read_string()?,
                parameter_formats: Formats(body.read_list(is_binary)?),
                parameters: body.read_list(Cursor::read_nullable_bytes)?,
                result_formats: Formats(body.read_list(is_binary)?),
            }),
            b'D' => Message::Describe(decode_target(&mut body)?, body.read_string()?),
            b'E' => Message::Execute {
                portal: body.read_string()?,
                max_rows: u64::try_from(body.read_i32()?).ok().filter(|&row_count| row_count > 0),
            },
            b'C' => Message::Close(decode_target(&mut body)?, body.read_string()?),
            b'H' => Message::Flush,
            b'S' => Message::Sync,
            b'F' => return Ok(Message::FunctionCall),
            _ => return Err(build_protocol_error(format!("invalid frontend message type {tag}"))),
        };
        body.expect_end()?;
        Ok(message)
    }
}

/// The mechanism and the first message of a SASL exchange.
pub fn decode_sasl_initial_response(body: &[u8]) -> Result<(&str, &[u8]), ClientError> {
    let mut body = Cursor(body);
    let initial_response = (body.read_string()?, body.read_nullable_bytes()?.unwrap_or_default());
    body.expect_end()?;
    Ok(initial_response)
}

pub fn build_protocol_error(message: impl Into<String>) -> ClientError {
    ClientError::new(SqlState::PROTOCOL_VIOLATION, message)
}

fn is_binary(body: &mut Cursor<'_>) -> Result<bool, ClientError> {
    match body.read_u16()?.cast_signed() {
        format @ (0 | 1) => Ok(format == 1),
        format => Err(ClientError::new(
            SqlState::INVALID_PARAMETER_VALUE,
            format!("unsupported format code: {format}"),
        )),
    }
}

fn decode_target(body: &mut Cursor<'_>) -> Result<Target, MalformedMessage> {
    match body.read_u8()? {
        b'S' => Ok(Target::Statement),
        b'P' => Ok(Target::Portal),
        other => Err(MalformedMessage::UnknownKind(other)),
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    const SAMPLES: [(u8, &[u8]); 7] = [
        (b'Q', b"SELECT 1\0"),
        (b'P', b"s\0SELECT $1\0\0\x01\0\0\0\x17"),
        (b'B', b"p\0s\0\0\x01\0\x01\0\x02\0\0\0\x02hi\xff\xff\xff\xff\0\x02\0\0\0\x01"),
        (b'D', b"Pp\0"),
        (b'E', b"p\0\0\0\0\x05"),
        (b'C', b"Ss\0"),
        (b'S', b""),
    ];
    const STARTUP: &[u8] = b"\0\x03\0\x02user\0ann\0\0";

    #[test]
    fn bind_message_is_decoded() {
        let Ok(Message::Bind(bind)) = Message::decode(b'B', SAMPLES[2].1) else { panic!() };
        assert_eq!((bind.portal, bind.statement), ("p", "s"));
        assert_eq!(bind.parameters[..], [Some(&b"hi"[..]), None]);
        assert!(bind.parameter_formats.is_binary(1));
        assert!(!bind.result_formats.is_binary(0) && bind.result_formats.is_binary(1));
    }

    #[test]
    fn truncated_message_or_trailing_bytes_are_rejected() {
        for (tag, body) in SAMPLES {
            assert!(Message::decode(tag, body).is_ok());
            assert!(Message::decode(tag, &[body, b"x"].concat()).is_err());
            assert!((0..body.len()).all(|cut| Message::decode(tag, &body[..cut]).is_err()));
        }
        let startup =
            StartupPacket::Startup { minor_version: 2, parameters: vec![("user", "ann")] };
        assert_eq!(StartupPacket::decode(STARTUP).unwrap(), startup);
    }

    #[test]
    fn corrupted_messages_never_panic() {
        let mut random = StdRng::seed_from_u64(5);
        let mut accepted_count = 0;
        for iteration in 0..100_000 {
            let (tag, body) = SAMPLES.get(iteration % 8).copied().unwrap_or((b'Q', STARTUP));
            let mut body = body.to_vec();
            for _ in 0..random.random_range(1..4) {
                let offset = random.random_range(0..=body.len());
                let end = body.len().min(offset + random.random_range(0..2));
                let byte = [0, 1, 0x7f, 0x80, 0xff, random.random()][random.random_range(0..6)];
                body.splice(offset..end, random.random_bool(0.8).then_some(byte));
            }
            accepted_count += usize::from(Message::decode(tag, &body).is_ok());
            let _ = (StartupPacket::decode(&body), decode_sasl_initial_response(&body));
        }
        assert!(
            (1_000..99_000).contains(&accepted_count),
            "both outcomes are reached: {accepted_count}"
        );
    }
}
