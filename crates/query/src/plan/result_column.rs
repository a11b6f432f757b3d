//! The name and type of a column of a result.

use outrigger_pg::{ClientError, SqlState};
use outrigger_value::Type;

use crate::error::Result;
use crate::limits::MAX_RESULT_COLUMNS;
use crate::syntax::Node;

#[derive(Clone, Debug, PartialEq)]
pub struct ResultColumn {
    pub name: String,
    pub ty: Type,
}

impl ResultColumn {
    /// The typical size of a column, with its name.
    pub const MEMORY_BYTES: usize = 96;

    pub(crate) fn new(node: &Node, alias: Option<&str>, ty: Type) -> Self {
        let name = alias.or(node.get_column_label()).unwrap_or("?column?");
        ResultColumn { name: name.to_owned(), ty }
    }

    pub(crate) fn check_count(column_count: usize) -> Result<()> {
        if column_count > MAX_RESULT_COLUMNS {
            let message =
                format!("a list of columns can have at most {MAX_RESULT_COLUMNS} entries");
            return Err(ClientError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        Ok(())
    }
}
