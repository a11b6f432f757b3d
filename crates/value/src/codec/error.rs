//! The errors of the individual codecs.

use crate::error::format_excerpt;
use crate::{Kind, Result, Type, ValueError};

/// A codec's error, without the type's name and the input.
pub(crate) enum CodecError {
    /// Postgres would reject it too.
    InvalidSyntax,
    /// A format that is not implemented, and that Postgres may accept.
    UnsupportedFormat,
    InvalidBinary,
    OutOfRange,
    Other(ValueError),
}

impl From<ValueError> for CodecError {
    fn from(error: ValueError) -> Self {
        CodecError::Other(error)
    }
}

pub(crate) type CodecResult<T = ()> = Result<T, CodecError>;

impl Type {
    /// Adds the name of this type and the input `text` to `error`.
    pub(crate) fn convert_codec_error(&self, error: CodecError, text: &[u8]) -> ValueError {
        let ty = self.0.name.clone();
        match error {
            CodecError::InvalidSyntax => ValueError::InvalidText { ty, text: format_excerpt(text) },
            CodecError::UnsupportedFormat => ValueError::Unsupported(format!(
                "\"{}\" is not in a supported format for type {ty}; write it as Postgres prints it",
                format_excerpt(text)
            )),
            CodecError::InvalidBinary => ValueError::InvalidBinary { ty },
            CodecError::OutOfRange if (Kind::Date..=Kind::Interval).contains(&self.get_kind()) => {
                ValueError::TimeOutOfRange { ty }
            }
            CodecError::OutOfRange => ValueError::OutOfRange { ty },
            CodecError::Other(error) => error,
        }
    }
}
