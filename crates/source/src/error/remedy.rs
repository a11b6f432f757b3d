//! The remedy for each error of the source.
//!
//! One SQLSTATE often has several causes. The server routine that raised the error distinguishes
//! them, since messages are translated and routine names are not.

use std::io;

use outrigger_pg::SqlState;
use outrigger_pg::diagnostic::Diagnostic;

use super::{ServerError, SourceError};

/// A change that the server cannot decode fails again on every reconnect, even once its row is
/// gone.
const DROP_SLOT_REMEDY: &str = "the stream cannot pass this position: correct the row or the cause, and \
    drop the follower's slot with pg_drop_replication_slot(); the indexes are then rebuilt";
const RETRY_REMEDY: &str =
    "none is needed if the error is transient: a follower retries, and a command can be repeated";

/// The routines that parse and apply the settings of the startup packet.
const SETTING_ROUTINES: [&str; 9] = [
    "assignable_custom_variable_name",
    "call_string_check_hook",
    "find_option",
    "parse_and_validate_value",
    "process_postgres_switches",
    "ProcessStartupPacket",
    "set_config_option",
    "set_config_option_ext",
    "set_config_with_handle",
];

impl SourceError {
    pub fn to_diagnostic(&self) -> Diagnostic {
        Diagnostic::new(self.to_string(), find_remedy(self))
    }
}

fn find_remedy(error: &SourceError) -> String {
    use SourceError::*;
    match error {
        Configuration(diagnostic) | Diagnosed { diagnostic, .. } | Tls(diagnostic) => {
            &diagnostic.remedy
        }
        Server(error) => return find_server_remedy(error),
        Connect { cause, .. } => return find_remedy(cause),
        Network(error) => find_network_remedy(error),
        Closed => "check that the source is running and can be reached from here",
        Standby => "list the primary among the hosts of `source`, or start it",
        ReadOnly => {
            "list the writable primary among the hosts of `source`, or set \
             target_session_attrs=primary to accept this server"
        }
        NoPrimary(errors) => {
            let mut remedies = Vec::new();
            for remedy in errors.iter().map(find_remedy) {
                if !remedies.contains(&remedy) {
                    remedies.push(remedy);
                }
            }
            return remedies.join("; or ");
        }
        Protocol(_) => "check that `source` connects directly to Postgres 15 to 18",
    }
    .to_owned()
}

fn find_network_remedy(error: &io::Error) -> &'static str {
    /// ENFILE and EMFILE, which have no `ErrorKind` on stable Rust.
    const TOO_MANY_OPEN_FILES: [i32; 2] = [23, 24];
    if error.raw_os_error().is_some_and(|code| TOO_MANY_OPEN_FILES.contains(&code)) {
        "raise this process's limit on open files (ulimit -n, or LimitNOFILE under systemd)"
    } else {
        "check the host and port in `source`, and that the source is running and can be reached \
         from here"
    }
}

fn find_server_remedy(error: &ServerError) -> String {
    let routine = error.routine.as_deref().unwrap_or_default();
    let is_decoding = error.context.as_ref().is_some_and(|context| context.contains("pgoutput"));
    let remedy = find_login_remedy(error.sqlstate, routine)
        .or_else(|| find_resource_remedy(error.sqlstate, routine))
        .or_else(|| is_decoding.then_some(DROP_SLOT_REMEDY))
        .or_else(|| find_data_remedy(error.sqlstate, routine));
    remedy.map(str::to_owned).or_else(|| error.hint.clone()).unwrap_or_else(|| {
        format!("look up SQLSTATE {} in the source's log, which has the statement", error.sqlstate)
    })
}

fn find_login_remedy(sqlstate: SqlState, routine: &str) -> Option<&'static str> {
    Some(match (sqlstate, routine) {
        (SqlState::INVALID_PASSWORD, _) => {
            "correct the user, or the password in `source`, its service, PGPASSWORD or the \
             password file"
        }
        (SqlState::INVALID_AUTHORIZATION, "InitializeSessionUserId") => {
            "correct the user in `source`, or give that role LOGIN"
        }
        (SqlState::INVALID_AUTHORIZATION, "auth_failed") => {
            "provide what the role's line in pg_hba.conf checks: its external password, its \
             system user or its name in sslcert"
        }
        (SqlState::INVALID_AUTHORIZATION, _) => {
            "admit the role and the database from this host in pg_hba.conf; if the line requires \
             TLS or a client certificate, set sslmode, sslcert and sslkey"
        }
        (SqlState::CONFIG_FILE_ERROR, "ClientAuthentication") => "set ssl_ca_file on the source",
        (SqlState::INVALID_CATALOG_NAME | SqlState::DATABASE_DROPPED, _) => {
            "correct the database name in `source`"
        }
        (SqlState::INSUFFICIENT_PRIVILEGE, "CheckMyDatabase") => {
            "GRANT CONNECT on the database to the role"
        }
        (SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "CheckMyDatabase") => {
            "correct the database name in `source`, or ALTER DATABASE … ALLOW_CONNECTIONS true"
        }
        (SqlState::INSUFFICIENT_PRIVILEGE, "InitPostgres" | "CheckSlotPermissions") => {
            "give the role REPLICATION; `outrigger check` prints the statement"
        }
        _ if SETTING_ROUTINES.contains(&routine) => {
            "remove or correct that setting in the options of `source`, or in PGOPTIONS"
        }
        _ => return None,
    })
}

/// Limits, contention and restarts, none of which depends on the data.
fn find_resource_remedy(sqlstate: SqlState, routine: &str) -> Option<&'static str> {
    Some(match (sqlstate, routine) {
        (SqlState::TOO_MANY_CONNECTIONS, "InitializeSessionUserId") => {
            "raise the role's limit with ALTER ROLE … CONNECTION LIMIT"
        }
        (SqlState::TOO_MANY_CONNECTIONS, "CheckMyDatabase") => {
            "raise the database's limit with ALTER DATABASE … CONNECTION LIMIT"
        }
        (SqlState::TOO_MANY_CONNECTIONS, _) => {
            "close other connections, or raise max_connections or max_wal_senders on the source"
        }
        (SqlState::CONFIGURATION_LIMIT_EXCEEDED, "ReplicationSlotCreate")
        | (SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "CheckSlotRequirements") => {
            "check wal_level = logical and max_replication_slots on the source, or drop an unused \
             slot; `outrigger check` prints the statements"
        }
        (SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "CheckLogicalDecodingRequirements") => {
            "set wal_level = logical on the source, and restart it"
        }
        (SqlState::CONFIGURATION_LIMIT_EXCEEDED, "FileWrite" | "FileWriteV") => {
            "raise temp_file_limit for the role"
        }
        (SqlState::DISK_FULL, _) => "free disk space on the source",
        (SqlState::OUT_OF_MEMORY, "LockAcquireExtended" | "SetupLockInTable") => {
            "raise max_locks_per_transaction on the source"
        }
        (SqlState::OUT_OF_MEMORY, _) => {
            "free memory on the source, or lower logical_decoding_work_mem for the role"
        }
        (SqlState::INSUFFICIENT_RESOURCES, _) => {
            "raise the limit on open files of the source's server"
        }
        (SqlState::OBJECT_IN_USE, _) => {
            "stop the process that holds the slot, or choose another `name`"
        }
        (SqlState::LOCK_NOT_AVAILABLE, _) => {
            "let the transaction that holds the lock finish; pg_locks and pg_prepared_xacts list it"
        }
        (SqlState::ADMIN_SHUTDOWN | SqlState::CRASH_SHUTDOWN | SqlState::CANNOT_CONNECT_NOW, _) => {
            "wait until the source accepts connections, or list the primary among the hosts of \
             `source`"
        }
        (
            SqlState::QUERY_CANCELED
            | SqlState::DEADLOCK_DETECTED
            | SqlState::SERIALIZATION_FAILURE,
            _,
        ) => RETRY_REMEDY,
        _ => return None,
    })
}

fn find_data_remedy(sqlstate: SqlState, routine: &str) -> Option<&'static str> {
    Some(match (sqlstate, routine) {
        (_, "SendTimeLineHistory") => {
            "make the timeline's history file in pg_wal readable for the source's server"
        }
        (SqlState::UNDEFINED_FILE, "WalSndSegmentOpen" | "CheckXLogRemoved")
        | (_, "XLogSendLogical" | "DecodingContextFindStartpoint" | "SnapBuildRestore") => {
            DROP_SLOT_REMEDY
        }
        (SqlState::UNDEFINED_FILE, "internal_load_library") => {
            "install the missing library on the source's host"
        }
        (
            SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
            "CreateDecodingContext" | "ReplicationSlotAcquire",
        ) => {
            "none is needed if the slot was invalidated: the follower creates another and rebuilds; \
             if the slot is not this follower's, choose another `name`"
        }
        (SqlState::INSUFFICIENT_PRIVILEGE, "check_enable_rls") => {
            "give the role BYPASSRLS; `outrigger check` prints the statement"
        }
        (SqlState::INSUFFICIENT_PRIVILEGE, _) => {
            "grant the role what it lacks; `outrigger check` prints the statements"
        }
        // A byte sequence that is invalid, or that has no equivalent in UTF-8.
        (SqlState::CHARACTER_NOT_IN_REPERTOIRE | SqlState::UNTRANSLATABLE_CHARACTER, _) => {
            "UPDATE or DELETE the row that contains this byte sequence, which the database's \
             encoding cannot convert to UTF-8"
        }
        (SqlState::PROGRAM_LIMIT_EXCEEDED, "enlargeStringInfo") => {
            "shorten the row, which exceeds 1 GB when it is sent"
        }
        (SqlState::READ_ONLY_SQL_TRANSACTION, _) => {
            "list the writable primary among the hosts of `source`"
        }
        (
            SqlState::UNDEFINED_TABLE | SqlState::UNDEFINED_COLUMN | SqlState::INVALID_SCHEMA_NAME,
            _,
        ) => "none is needed after concurrent DDL; otherwise correct the name in the indexes file",
        (SqlState::DATA_CORRUPTED | SqlState::INDEX_CORRUPTED | SqlState::IO_ERROR, _) => {
            "the source's data is corrupt or unreadable: repair its storage, or restore a backup"
        }
        _ => return None,
    })
}
