//! The limits that bound the time, memory and stack of parsing and planning, for any input.

/// Bytes in one query string.
pub const MAX_QUERY_BYTES: usize = 1 << 20;

/// Words, constants and punctuation in one query string or indexes file.
pub const MAX_TOKENS: usize = 250_000;

/// Bytes that the scanner reads again within runs of operator characters: 4,096 consecutive `+`.
pub const MAX_RESCANNED_BYTES: usize = 16 << 20;

/// Levels of parentheses, calls and operators, where a run of AND or OR counts as one.
pub const MAX_NESTING_DEPTH: usize = 64;

/// Tokens in an expression with no comma in it, such as a run of AND or OR.
pub const MAX_EXPRESSION_TOKENS: usize = 8_000;

/// The wire protocol counts parameters in 16 bits.
pub const MAX_PARAMETERS: usize = 65_535;

/// Postgres's `MaxTupleAttributeNumber`.
pub const MAX_RESULT_COLUMNS: usize = 1_664;

/// Fields in a row comparison, which expands to a quadratic number of field comparisons.
pub const MAX_ROW_FIELDS: usize = 32;

/// Bytes of the parameters, each counted as often as it is used.
pub const MAX_BOUND_PARAMETER_BYTES: usize = 16 << 20;

/// Bytes of the key ranges of one lookup.
pub const MAX_RANGE_BYTES: usize = 64 << 20;
