//! Error codes, with the condition names of the appendix "PostgreSQL Error Codes".

use std::fmt;

/// The five-character code of an error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SqlState([u8; 5]);

macro_rules! define_sqlstates {
    ($($code:literal $name:ident,)+) => {
        impl SqlState {
            $(pub const $name: SqlState = SqlState(*$code);)+
        }
    };
}

define_sqlstates! {
    b"08006" CONNECTION_FAILURE,
    b"08P01" PROTOCOL_VIOLATION,
    b"0A000" FEATURE_NOT_SUPPORTED,
    b"22000" DATA_EXCEPTION,
    b"22003" NUMERIC_VALUE_OUT_OF_RANGE,
    b"22004" NULL_VALUE_NOT_ALLOWED,
    b"22008" DATETIME_FIELD_OVERFLOW,
    b"2201W" INVALID_ROW_COUNT_IN_LIMIT_CLAUSE,
    b"2201X" INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE,
    b"22021" CHARACTER_NOT_IN_REPERTOIRE,
    b"22023" INVALID_PARAMETER_VALUE,
    b"22025" INVALID_ESCAPE_SEQUENCE,
    b"22P02" INVALID_TEXT_REPRESENTATION,
    b"22P03" INVALID_BINARY_REPRESENTATION,
    b"22P05" UNTRANSLATABLE_CHARACTER,
    b"25001" ACTIVE_SQL_TRANSACTION,
    b"25006" READ_ONLY_SQL_TRANSACTION,
    b"25P01" NO_ACTIVE_SQL_TRANSACTION,
    b"25P02" IN_FAILED_SQL_TRANSACTION,
    b"26000" INVALID_SQL_STATEMENT_NAME,
    b"28000" INVALID_AUTHORIZATION,
    b"28P01" INVALID_PASSWORD,
    b"34000" INVALID_CURSOR_NAME,
    b"3B001" INVALID_SAVEPOINT_SPECIFICATION,
    b"3D000" INVALID_CATALOG_NAME,
    b"3F000" INVALID_SCHEMA_NAME,
    b"40001" SERIALIZATION_FAILURE,
    b"40P01" DEADLOCK_DETECTED,
    b"42501" INSUFFICIENT_PRIVILEGE,
    b"42601" SYNTAX_ERROR,
    b"42701" DUPLICATE_COLUMN,
    b"42702" AMBIGUOUS_COLUMN,
    b"42703" UNDEFINED_COLUMN,
    b"42704" UNDEFINED_OBJECT,
    b"42803" GROUPING_ERROR,
    b"42804" DATATYPE_MISMATCH,
    b"42809" WRONG_OBJECT_TYPE,
    b"42883" UNDEFINED_FUNCTION,
    b"42P01" UNDEFINED_TABLE,
    b"42P02" UNDEFINED_PARAMETER,
    b"42P03" DUPLICATE_CURSOR,
    b"42P05" DUPLICATE_PREPARED_STATEMENT,
    b"42P08" AMBIGUOUS_PARAMETER,
    b"42P10" INVALID_COLUMN_REFERENCE,
    b"42P18" INDETERMINATE_DATATYPE,
    b"53000" INSUFFICIENT_RESOURCES,
    b"53100" DISK_FULL,
    b"53200" OUT_OF_MEMORY,
    b"53300" TOO_MANY_CONNECTIONS,
    b"53400" CONFIGURATION_LIMIT_EXCEEDED,
    b"54000" PROGRAM_LIMIT_EXCEEDED,
    b"54001" STATEMENT_TOO_COMPLEX,
    b"55000" OBJECT_NOT_IN_PREREQUISITE_STATE,
    b"55006" OBJECT_IN_USE,
    b"55P02" CANT_CHANGE_RUNTIME_PARAM,
    b"55P03" LOCK_NOT_AVAILABLE,
    b"57014" QUERY_CANCELED,
    b"57P01" ADMIN_SHUTDOWN,
    b"57P02" CRASH_SHUTDOWN,
    b"57P03" CANNOT_CONNECT_NOW,
    b"57P04" DATABASE_DROPPED,
    b"58030" IO_ERROR,
    b"58P01" UNDEFINED_FILE,
    b"72000" SNAPSHOT_TOO_OLD,
    b"F0000" CONFIG_FILE_ERROR,
    b"XX000" INTERNAL_ERROR,
    b"XX001" DATA_CORRUPTED,
    b"XX002" INDEX_CORRUPTED,
}

impl SqlState {
    /// `None` unless `code` has five ASCII characters.
    pub fn parse(code: &str) -> Option<SqlState> {
        code.as_bytes().try_into().ok().filter(|_| code.is_ascii()).map(SqlState)
    }

    /// Whether the two codes have the same first two characters.
    pub fn has_class_of(self, other: SqlState) -> bool {
        self.0[..2] == other.0[..2]
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default()
    }
}

impl fmt::Display for SqlState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for SqlState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
