//! The locale in which the source prints `money`, which is stored as text.
//!
//! Each of the follower's connections keeps the `lc_monetary` that it started with, and is closed
//! when a new one would get another. The locale is part of the type, so its columns are then
//! reloaded.

use outrigger_value::TypeMetadata;

use crate::error::SourceError;
use crate::sql::SqlConnection;

/// Returns this session's locale, the locale of a new session of the same role, and the locales
/// that clients can get. The last has NULL for the server's default if a setting of this role hides
/// it.
const MONETARY_LOCALES_QUERY: &str = r#"
    WITH role_settings AS (
        SELECT setrole, setdatabase, substr(setting, strpos(setting, '=') + 1) AS locale
        FROM pg_db_role_setting, unnest(setconfig) setting
        WHERE lower(split_part(setting, '=', 1) COLLATE "C") = 'lc_monetary'
          AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database())))
    SELECT setting,
        coalesce(
            (SELECT locale FROM role_settings
             WHERE setrole IN (0, (SELECT oid FROM pg_roles WHERE rolname = session_user))
             ORDER BY setrole DESC, setdatabase DESC LIMIT 1),
            reset_val),
        ARRAY(
            SELECT locale FROM role_settings
            UNION ALL
            SELECT CASE WHEN current_setting('outrigger.overridden')::json -> name IS NULL
                THEN reset_val END
            WHERE NOT EXISTS (SELECT FROM role_settings WHERE setrole = 0))
    FROM pg_settings WHERE name = 'lc_monetary'"#;

impl SqlConnection {
    /// Adds the properties that depend on `lc_monetary` to the `metadata` of type `money`.
    pub(super) async fn describe_money(
        &self,
        metadata: &TypeMetadata,
    ) -> Result<TypeMetadata, SourceError> {
        let row = self.query_row(MONETARY_LOCALES_QUERY, &[]).await?;
        let default_locale: &str = row.try_get(1)?;
        if self.catalog_cache.default_monetary_locale.get_or_init(|| default_locale.to_owned())
            != default_locale
        {
            tracing::info!("lc_monetary has changed, and only a new connection uses the new value");
            return Err(SourceError::Closed);
        }
        let ddl_marker = format_ddl_marker(row.try_get(0)?);
        let client_locales: Vec<Option<&str>> = row.try_get(2)?;
        let matches_session_locale = |locale: &Option<&str>| {
            locale.is_some_and(|locale_name| format_ddl_marker(locale_name) == ddl_marker)
        };
        let has_mutable_output = !client_locales.iter().all(matches_session_locale);
        Ok(TypeMetadata { ddl_marker, has_mutable_output, ..metadata.clone() })
    }
}

/// Empty for the locales that print like C. Format 1 stored an empty marker for every locale.
fn format_ddl_marker(locale: &str) -> String {
    match locale.split('.').next() {
        Some("C" | "POSIX" | "en_US") => String::new(),
        _ => format!("lc_monetary={locale}"),
    }
}
