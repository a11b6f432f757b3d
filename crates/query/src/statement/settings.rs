//! Converts `SET`, `RESET`, `SHOW` and transaction modes.

use outrigger_pg::names::display_identifier;
use outrigger_pg::{ClientError, SqlState};
use pg_query::protobuf::{self, VariableSetKind};

use super::tree::{IsolationLevel, NameOrAll, Statement, TransactionModes};
use crate::error::{Result, make_unsupported_error};
use crate::syntax::{read_option, read_value};

/// The settings with Postgres's `GUC_LIST_INPUT` flag that a client can set.
const LIST_SETTINGS: [&str; 4] =
    ["createrole_self_grant", "datestyle", "search_path", "temp_tablespaces"];

pub fn convert_set(set: &protobuf::VariableSetStmt) -> Result<Statement> {
    let (name, is_local) = (set.name.to_ascii_lowercase(), set.is_local);
    Ok(match (set.kind(), name.as_str()) {
        (VariableSetKind::VarSetValue, _) => {
            if set.args.len() > 1 && !LIST_SETTINGS.contains(&name.as_str()) {
                let message = format!("SET {} takes only one argument", set.name);
                return Err(ClientError::new(SqlState::INVALID_PARAMETER_VALUE, message));
            }
            let mut items = set.args.iter().map(read_value).collect::<Result<Vec<_>>>()?;
            if name == "search_path" {
                items.iter_mut().for_each(|schema| *schema = display_identifier(schema));
            }
            Statement::Set { name, value: Some(items.join(", ")), is_local }
        }
        (VariableSetKind::VarSetDefault, _) => Statement::Set { name, value: None, is_local },
        (VariableSetKind::VarSetMulti, "transaction" | "session characteristics") => {
            let modes = convert_transaction_modes(&set.args)?;
            Statement::SetTransaction { modes, is_session_default: name != "transaction" }
        }
        (VariableSetKind::VarReset, _) => Statement::Reset(NameOrAll::Named(name)),
        (VariableSetKind::VarResetAll, _) => Statement::Reset(NameOrAll::All),
        _ => return Err(make_unsupported_error("this form of SET")),
    })
}

pub fn convert_show(show: &protobuf::VariableShowStmt) -> Statement {
    let name = show.name.to_ascii_lowercase();
    Statement::Show(if name == "all" { NameOrAll::All } else { NameOrAll::Named(name) })
}

pub fn convert_transaction_modes(options: &[protobuf::Node]) -> Result<TransactionModes> {
    use IsolationLevel::*;
    let mut modes = TransactionModes::default();
    for option in options {
        let (option, value) = read_option(option)?;
        match (option.defname.as_str(), value.as_str()) {
            ("transaction_isolation", "read uncommitted") => {
                modes.isolation = Some(ReadUncommitted)
            }
            ("transaction_isolation", "read committed") => modes.isolation = Some(ReadCommitted),
            ("transaction_isolation", "repeatable read") => modes.isolation = Some(RepeatableRead),
            ("transaction_isolation", "serializable") => modes.isolation = Some(Serializable),
            ("transaction_read_only", flag) => modes.read_only = Some(flag == "1"),
            ("transaction_deferrable", flag) => modes.deferrable = Some(flag == "1"),
            (name, _) => return Err(make_unsupported_error(format!("the mode {name}"))),
        }
    }
    Ok(modes)
}
