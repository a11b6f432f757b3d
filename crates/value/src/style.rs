//! The session settings that change how values are written as text.

use crate::Zone;

/// DateStyle is always ISO, and IntervalStyle always postgres.
#[derive(Clone, Debug, PartialEq)]
pub struct TextStyle {
    pub zone: Zone,
    /// From -15 to 3. Above 0, a float is printed as the shortest decimal that parses back to it.
    pub extra_float_digits: i8,
    pub bytea_output: ByteaOutput,
}

/// Postgres's defaults, in UTC.
impl Default for TextStyle {
    fn default() -> Self {
        TextStyle { zone: Zone::new_utc(), extra_float_digits: 1, bytea_output: ByteaOutput::Hex }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ByteaOutput {
    #[default]
    Hex,
    Escape,
}
