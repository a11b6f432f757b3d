//! Utility statements: those that change the session's state and return no rows.

use outrigger_pg::{ClientError, SqlState};
use outrigger_query::{DiscardTarget, NameOrAll, Statement, TransactionModes};

use super::parsed::Command;
use super::portal::{CommandResult, Fetch};
use super::state::Session;
use super::transaction::BlockState;
use crate::refusal::Result;
use crate::settings::parse;

impl Session {
    pub(super) fn execute_utility(
        &mut self,
        statement: &Statement,
        command: &Command,
    ) -> Result<CommandResult> {
        Ok(CommandResult::Complete(match statement {
            Statement::Set { name, value, is_local } => {
                self.transaction.set_setting(name, value.as_deref(), *is_local)?;
                if *is_local && self.get_block_state() == BlockState::None {
                    return Ok(complete_with_warning(
                        "SET",
                        self.transaction.require_block("SET LOCAL"),
                    ));
                }
                "SET"
            }
            Statement::SetTransaction { modes, is_session_default } => {
                self.set_transaction_modes(modes, *is_session_default).map(|()| "SET")?
            }
            Statement::Reset(NameOrAll::All) => {
                self.transaction.reset_all_settings();
                "RESET"
            }
            Statement::Reset(NameOrAll::Named(name)) => {
                self.transaction.set_setting(name, None, false).map(|()| "RESET")?
            }
            Statement::Begin { modes, is_start_transaction } => {
                return self.begin_transaction(modes, *is_start_transaction);
            }
            Statement::Commit { has_chain } => {
                return self
                    .finish_transaction(self.get_block_state() != BlockState::Failed, *has_chain);
            }
            Statement::Rollback { has_chain } => {
                return self.finish_transaction(false, *has_chain);
            }
            Statement::Savepoint(name) => {
                self.transaction.create_savepoint(name).map(|()| "SAVEPOINT")?
            }
            Statement::Release(name) => {
                self.transaction.release_savepoint(name).map(|()| "RELEASE")?
            }
            Statement::RollbackTo(name) => {
                let last_retained_serial = self.transaction.roll_back_to_savepoint(name)?;
                self.portals.retain(|portal| portal.serial <= last_retained_serial);
                "ROLLBACK"
            }
            Statement::Close(NameOrAll::All) => {
                self.portals.clear();
                "CLOSE CURSOR ALL"
            }
            Statement::Close(NameOrAll::Named(name)) => {
                self.portals.remove(self.find_portal(name)?);
                "CLOSE CURSOR"
            }
            Statement::Deallocate(NameOrAll::All) => {
                self.close_named_statements();
                "DEALLOCATE ALL"
            }
            Statement::Deallocate(NameOrAll::Named(name)) => {
                self.get_statement(name)?;
                self.close_statement(name);
                "DEALLOCATE"
            }
            Statement::Discard(target) => self.execute_discard(*target)?,
            Statement::Unlisten => "UNLISTEN",
            _ => {
                let no_handler_error =
                    || ClientError::new(SqlState::INTERNAL_ERROR, "this statement has no handler");
                return Fetch::from_command(command)
                    .map(CommandResult::Fetch)
                    .ok_or_else(no_handler_error);
            }
        }))
    }

    /// Every transaction is read-only, so of the modes only the isolation level matters.
    fn set_transaction_modes(
        &mut self,
        modes: &TransactionModes,
        is_session_default: bool,
    ) -> Result<()> {
        let Some(level) = modes.isolation else { return Ok(()) };
        let name = if is_session_default {
            "default_transaction_isolation"
        } else {
            "transaction_isolation"
        };
        self.transaction.set_setting(name, Some(parse::get_isolation_name(level)), false)
    }

    fn begin_transaction(
        &mut self,
        modes: &TransactionModes,
        is_start_transaction: bool,
    ) -> Result<CommandResult> {
        let tag = if is_start_transaction { "START TRANSACTION" } else { "BEGIN" };
        self.set_transaction_modes(modes, false)?;
        if std::mem::replace(&mut self.transaction.block_state, BlockState::Open)
            != BlockState::Open
        {
            return Ok(CommandResult::Complete(tag));
        }
        let message = "there is already a transaction in progress";
        Ok(CommandResult::CompleteWithWarning(
            tag,
            ClientError::new(SqlState::ACTIVE_SQL_TRANSACTION, message),
        ))
    }

    fn finish_transaction(&mut self, is_commit: bool, has_chain: bool) -> Result<CommandResult> {
        let tag = if is_commit { "COMMIT" } else { "ROLLBACK" };
        let (is_explicit, isolation) =
            (self.transaction.is_explicit(), self.get_settings().isolation);
        if has_chain {
            self.transaction.require_block(&format!("{tag} AND CHAIN"))?;
        }
        self.end_transaction(is_commit);
        if has_chain {
            self.begin_transaction(&TransactionModes { isolation, ..Default::default() }, false)?;
        }
        let no_transaction_error = || {
            ClientError::new(
                SqlState::NO_ACTIVE_SQL_TRANSACTION,
                "there is no transaction in progress",
            )
        };
        Ok(complete_with_warning(tag, is_explicit.then_some(()).ok_or_else(no_transaction_error)))
    }

    fn execute_discard(&mut self, target: DiscardTarget) -> Result<&'static str> {
        Ok(match target {
            DiscardTarget::All if self.get_block_state() != BlockState::None => {
                let message = "DISCARD ALL cannot run inside a transaction block";
                return Err(ClientError::new(SqlState::ACTIVE_SQL_TRANSACTION, message));
            }
            DiscardTarget::All => {
                self.transaction.reset_all_settings();
                self.portals.clear();
                self.close_named_statements();
                "DISCARD ALL"
            }
            DiscardTarget::Plans => "DISCARD PLANS",
            DiscardTarget::Sequences => "DISCARD SEQUENCES",
            DiscardTarget::Temp => "DISCARD TEMP",
        })
    }
}

fn complete_with_warning(tag: &'static str, check_result: Result<()>) -> CommandResult {
    check_result.map_or_else(
        |warning| CommandResult::CompleteWithWarning(tag, warning),
        |()| CommandResult::Complete(tag),
    )
}
