//! The causes of a failed charge.

use outrigger_pg::{ClientError, SqlState};

pub type BudgetResult<T> = Result<T, BudgetError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BudgetError {
    /// The caller repeats or resumes the step under a budget that can yield.
    #[error("the step exceeded its time slice")]
    WorkExhausted,
    #[error("the statement was canceled")]
    Canceled,
    /// Other connections hold the memory, so a retry may succeed.
    #[error("no memory is left for this statement")]
    OutOfMemory,
    #[error("the statement needs more memory than the {} kB that one connection may use", .0 >> 10)]
    MemoryLimitExceeded(usize),
}

impl BudgetError {
    pub fn get_sqlstate(self) -> SqlState {
        match self {
            Self::WorkExhausted | Self::Canceled => SqlState::QUERY_CANCELED,
            Self::OutOfMemory => SqlState::OUT_OF_MEMORY,
            Self::MemoryLimitExceeded(_) => SqlState::PROGRAM_LIMIT_EXCEEDED,
        }
    }
}

impl From<BudgetError> for ClientError {
    fn from(error: BudgetError) -> Self {
        let client_error = ClientError::new(error.get_sqlstate(), error.to_string());
        match error {
            BudgetError::OutOfMemory => {
                client_error.with_hint("Try again shortly, or raise the setting `memory`.")
            }
            BudgetError::MemoryLimitExceeded(_) => client_error.with_hint(
                "Select fewer or smaller values, split the lookup, close cursors, or raise the \
                 setting `memory`.",
            ),
            BudgetError::WorkExhausted | BudgetError::Canceled => client_error,
        }
    }
}
