//! Encodes backend messages directly into the output buffer.

use outrigger_pg::ClientError;
use outrigger_query::{OutputBuffer, ResultColumn, RowEncoder};
use outrigger_value::{Datum, TextStyle, Type};

use crate::interrupt::CancelKey;
use crate::limits::MAX_ERROR_FIELD_BYTES;
use crate::refusal::Result;
use crate::session::{BlockState, Formats};

/// Messages with no body.
pub const PARSE_COMPLETE: u8 = b'1';
pub const BIND_COMPLETE: u8 = b'2';
pub const CLOSE_COMPLETE: u8 = b'3';
pub const NO_DATA: u8 = b'n';
pub const PORTAL_SUSPENDED: u8 = b's';
pub const EMPTY_QUERY: u8 = b'I';

const PROTOCOL_3_0: i32 = 3 << 16;

pub enum Authentication<'a> {
    Sasl(&'a [&'a str]),
    Continue(&'a str),
    Final(&'a str),
    Ok,
}

pub fn write_empty_message(out: &mut Vec<u8>, tag: u8) {
    out.extend_from_slice(&[tag, 0, 0, 0, 4]);
}

pub fn write_authentication(out: &mut Vec<u8>, step: Authentication<'_>) {
    let (code, data) = match step {
        Authentication::Sasl(mechanisms) => (10, &*format!("{}\0\0", mechanisms.join("\0"))),
        Authentication::Continue(data) => (11, data),
        Authentication::Final(data) => (12, data),
        Authentication::Ok => (0, ""),
    };
    write_message(out, b'R', |out| {
        out.extend_from_slice(&i32::to_be_bytes(code));
        out.extend_from_slice(data.as_bytes());
    });
}

pub fn write_negotiate_protocol_version<'a>(
    out: &mut Vec<u8>,
    unknown_options: impl ExactSizeIterator<Item = &'a str>,
) {
    write_message(out, b'v', |out| {
        out.extend_from_slice(&PROTOCOL_3_0.to_be_bytes());
        out.extend_from_slice(&(unknown_options.len() as i32).to_be_bytes());
        unknown_options.for_each(|name| write_cstring(out, name));
    });
}

pub fn write_backend_key_data(out: &mut Vec<u8>, key: CancelKey) {
    write_message(out, b'K', |out| {
        out.extend([key.process_id.to_be_bytes(), key.secret].as_flattened())
    });
}

pub fn write_parameter_status(out: &mut Vec<u8>, name: &str, value: &str) {
    write_message(out, b'S', |out| {
        [name, value].into_iter().for_each(|part| write_cstring(out, part))
    });
}

pub fn write_ready_for_query(out: &mut Vec<u8>, block_state: BlockState) {
    let status = match block_state {
        BlockState::None | BlockState::Implicit => b'I',
        BlockState::Open => b'T',
        BlockState::Failed => b'E',
    };
    out.extend_from_slice(&[b'Z', 0, 0, 0, 5, status]);
}

pub fn write_command_complete(out: &mut Vec<u8>, tag: &str, row_count: Option<u64>) {
    write_message(out, b'C', |out| {
        out.extend_from_slice(tag.as_bytes());
        if let Some(row_count) = row_count {
            out.push(b' ');
            out.extend_from_slice(
                row_count.format_into(&mut core::fmt::NumBuffer::new()).as_bytes(),
            );
        }
        out.push(0);
    });
}

/// `severity` is `WARNING`, `ERROR` or `FATAL`.
pub fn write_error_or_notice(out: &mut Vec<u8>, severity: &str, error: &ClientError) {
    // By this routine's name, JDBC and asyncpg know to prepare a statement again.
    let routine = (*error == ClientError::plan_changed()).then_some("RevalidateCachedQuery");
    let fields = [
        (b'S', Some(severity)),
        (b'V', Some(severity)),
        (b'C', Some(error.code.as_str())),
        (b'M', Some(&error.message)),
        (b'H', error.hint.as_deref()),
        (b'R', routine),
    ];
    write_message(out, if severity == "WARNING" { b'N' } else { b'E' }, |out| {
        for (field, value) in fields {
            if let Some(value) = value {
                out.push(field);
                write_cstring(out, &value[..value.floor_char_boundary(MAX_ERROR_FIELD_BYTES)]);
            }
        }
        out.push(0);
    });
}

pub fn write_parameter_description(out: &mut OutputBuffer, types: &[Type]) -> Result<()> {
    out.reserve(4 * types.len())?;
    write_message(out, b't', |out| {
        out.extend_from_slice(&(types.len() as u16).to_be_bytes());
        out.extend(types.iter().flat_map(|ty| ty.get_oid().0.to_be_bytes()));
    });
    Ok(())
}

pub fn write_row_description(
    out: &mut OutputBuffer,
    columns: Option<&[ResultColumn]>,
    formats: &Formats,
) -> Result<()> {
    /// A field's table oid and column number. Nonzero values would make drivers query the catalog.
    const NO_SOURCE_COLUMN: [u8; 6] = [0; 6];
    let Some(columns) = columns else {
        write_empty_message(out, NO_DATA);
        return Ok(());
    };
    // The length of a field without its name.
    out.reserve(columns.iter().map(|column| column.name.len() + 19).sum())?;
    write_message(out, b'T', |out| {
        out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
        for (column_index, ResultColumn { name, ty }) in columns.iter().enumerate() {
            write_cstring(out, name);
            out.extend_from_slice(&NO_SOURCE_COLUMN);
            out.extend_from_slice(&ty.get_oid().0.to_be_bytes());
            out.extend_from_slice(&ty.get_size().to_be_bytes());
            out.extend_from_slice(&ty.get_typmod().to_be_bytes());
            out.extend_from_slice(&[0, formats.is_binary(column_index).into()]);
        }
    });
    Ok(())
}

/// Writes DataRow messages.
#[derive(Clone)]
pub struct DataRowEncoder {
    pub formats: Formats,
    pub style: TextStyle,
}

impl RowEncoder for DataRowEncoder {
    fn check_columns(&self, columns: &[ResultColumn]) -> Result<()> {
        for (column_index, column) in columns.iter().enumerate() {
            match self.formats.is_binary(column_index) {
                true => column.ty.require_binary()?,
                false => column.ty.require_text(&self.style)?,
            }
        }
        Ok(())
    }

    fn get_text_style(&self, column_index: usize) -> Option<&TextStyle> {
        (!self.formats.is_binary(column_index)).then_some(&self.style)
    }

    fn begin_row(&self, _: u64, column_count: usize, out: &mut Vec<u8>) {
        let [high_byte, low_byte] = (column_count as u16).to_be_bytes();
        out.extend_from_slice(&[b'D', 0, 0, 0, 0, high_byte, low_byte]);
    }

    #[inline]
    fn encode_value(
        &self,
        column_index: usize,
        column: &ResultColumn,
        value: Datum<'_>,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        let Some(value) = value else {
            out.extend_from_slice(&(-1i32).to_be_bytes());
            return Ok(());
        };
        Ok(write_length_prefixed(out, 0, |out| match self.get_text_style(column_index) {
            Some(style) => column.ty.write_text(value, style, out),
            None => column.ty.write_binary(value, out),
        })?)
    }

    fn end_row(&self, row_start: usize, out: &mut Vec<u8>) {
        let message = &mut out[row_start + 1..];
        let length = message.len() as u32;
        message[..4].copy_from_slice(&length.to_be_bytes());
    }
}

fn write_message<T>(out: &mut Vec<u8>, tag: u8, body: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    out.push(tag);
    write_length_prefixed(out, 4, body)
}

/// Writes the length of what `body` writes, plus `extra_length`, before it.
fn write_length_prefixed<T>(
    out: &mut Vec<u8>,
    extra_length: usize,
    body: impl FnOnce(&mut Vec<u8>) -> T,
) -> T {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    let outcome = body(out);
    let length = (out.len() - start + extra_length) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    outcome
}

/// A zero byte, which a message may quote from a client's value, would end the text early.
fn write_cstring(out: &mut Vec<u8>, text: &str) {
    out.extend(text.bytes().map(|byte| if byte == 0 { b' ' } else { byte }));
    out.push(0);
}
