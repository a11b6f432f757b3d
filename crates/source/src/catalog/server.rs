//! The server-wide values of the settings that affect a lookup's result.
//!
//! No catalog has them, so a separate query reads them, and they are hashed into the fingerprint. A
//! session sees them as `reset_val`, unless they were overridden when it started.

use std::collections::BTreeMap;

use outrigger_index::catalog::RESULT_AFFECTING_SETTINGS;

use crate::error::SourceError;
use crate::sql::SqlConnection;

/// Omits the settings that `pg_db_role_setting` now sets for the follower's role, so that all of
/// its connections get the same result. `outrigger.overridden` is set when a session starts.
const SERVER_SETTINGS_QUERY: &str = r#"
    SELECT key, reset_val, origin IS NOT NULL
    FROM pg_settings, lower(name COLLATE "C") key,
        json_extract_path_text(current_setting('outrigger.overridden')::json, name) origin
    WHERE key = ANY ($1::text[]) AND origin IS DISTINCT FROM 'client' AND key NOT IN (
        SELECT lower(split_part(setting, '=', 1) COLLATE "C")
        FROM pg_db_role_setting, unnest(setconfig) setting
        WHERE setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
          AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())))"#;

pub(super) struct ServerSettings(pub BTreeMap<String, String>);

impl SqlConnection {
    pub(super) async fn read_server_settings(&self) -> Result<ServerSettings, SourceError> {
        let mut settings = BTreeMap::new();
        // A change of `lc_monetary` changes type `money`, and so must change the fingerprint.
        let names = [RESULT_AFFECTING_SETTINGS, &["lc_monetary"]].concat();
        for row in self.query_rows(SERVER_SETTINGS_QUERY, &[&names]).await? {
            let name: String = row.try_get(0)?;
            if row.try_get(2)? {
                tracing::info!(
                    "{name} was reset, and only a new connection sees the server's value"
                );
                return Err(SourceError::Closed);
            }
            settings.insert(name, row.try_get(1)?);
        }
        Ok(ServerSettings(settings))
    }
}
