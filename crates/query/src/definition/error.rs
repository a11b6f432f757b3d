//! An error in the indexes file, with its location and remedy.

use std::fmt;

use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::{ClientError, SqlState};

use crate::error;
use crate::syntax::{join_items, quote_identifier};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct DefinitionError {
    /// `None` if the error concerns the whole file.
    pub line: Option<u64>,
    pub index_name: Option<String>,
    pub reason: String,
    pub remedy: String,
}

impl DefinitionError {
    pub(super) fn new(error: ClientError, line: Option<u64>, index_name: Option<&str>) -> Self {
        let remedy = match error.hint {
            Some(hint) if hint == error::ARRAY_PARAMETER_HINT => {
                "Leave only the CREATE INDEX statements in the file, and shorten long lists.".into()
            }
            Some(hint)
                if hint != error::SEND_TO_POSTGRES_HINT
                    && hint != error::REWRITE_STATEMENT_HINT =>
            {
                hint
            }
            _ if error.code == SqlState::FEATURE_NOT_SUPPORTED => {
                error::KEEP_IN_POSTGRES_HINT.to_owned()
            }
            _ => "Correct the statement.".to_owned(),
        };
        DefinitionError {
            line,
            index_name: index_name.map(str::to_owned),
            reason: error.message,
            remedy,
        }
    }

    /// The reason of the result starts with the line and the index.
    pub fn to_diagnostic(&self) -> Diagnostic {
        let line = self.line.map(|line| format!("line {line}"));
        let index =
            self.index_name.as_ref().map(|name| format!("index {}", quote_identifier(name)));
        let location = join_items(line.into_iter().chain(index), ", ");
        let colon = if location.is_empty() { "" } else { ": " };
        Diagnostic::new(format!("{location}{colon}{}", self.reason), &self.remedy)
    }
}

impl fmt::Display for DefinitionError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_diagnostic().fmt(f)
    }
}
