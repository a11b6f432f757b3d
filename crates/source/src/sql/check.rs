//! Checks that a server's version and settings, and the role's privileges, allow following it
//! safely.

use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::display_identifier;
use serde::Deserialize;

use super::SqlConnection;
use crate::error::SourceError;

#[derive(Clone, Copy, Debug)]
pub struct ServerRequirements<'a> {
    pub slot: &'a str,
    pub allow_unbounded_wal: bool,
}

#[derive(Deserialize)]
struct ServerInfo {
    role: String,
    application_name: String,
    can_replicate: bool,
    /// The signature of `pg_logical_emit_message` for text, if the role may not execute it.
    forbidden_function: Option<String>,
    is_rds: bool,
    is_cloud_sql: bool,
    wal_level: String,
    encoding: String,
    max_slot_wal_keep_size: String,
    synchronous_standbys: String,
    max_slots: u32,
    other_slot_count: u32,
    max_senders: u32,
    other_sender_count: u32,
    /// The settings given on the server's command line, which overrides ALTER SYSTEM.
    command_line_settings: Vec<String>,
    allows_alter_system: bool,
}

const SERVER_INFO_QUERY: &str = "
    SELECT json_build_object(
        'role', current_user,
        'application_name', current_setting('application_name'),
        'can_replicate', EXISTS (
            SELECT FROM pg_roles
            WHERE rolname = current_user AND (rolsuper OR rolreplication)
               OR rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')),
        'forbidden_function', (
            SELECT oid::regprocedure::text FROM pg_proc
            WHERE proname = 'pg_logical_emit_message' AND proargtypes[2] = 'text'::regtype
              AND pronamespace = 'pg_catalog'::regnamespace
              AND NOT has_function_privilege(oid, 'EXECUTE')),
        'is_rds', to_regrole('rds_replication') IS NOT NULL,
        'is_cloud_sql', to_regrole('cloudsqlsuperuser') IS NOT NULL,
        'wal_level', current_setting('wal_level'),
        'encoding', current_setting('server_encoding'),
        'max_slot_wal_keep_size', current_setting('max_slot_wal_keep_size'),
        'synchronous_standbys', current_setting('synchronous_standby_names'),
        'max_slots', current_setting('max_replication_slots')::int,
        'other_slot_count', (SELECT count(*) FROM pg_replication_slots WHERE slot_name::text <> $1),
        'max_senders', current_setting('max_wal_senders')::int,
        'other_sender_count', (SELECT count(*) FROM pg_stat_replication
                          WHERE application_name <> current_setting('application_name')
                            AND usesysid IS NOT NULL /* excludes a walsender that is still starting */),
        'command_line_settings', ARRAY(SELECT name FROM pg_settings WHERE source = 'command line'),
        'allows_alter_system', current_setting('allow_alter_system', true) IS DISTINCT FROM 'off'
    )::text";

/// Each tested major version, with its first minor release that has these fixes:
///
/// - 15.13, 16.9, 17.5: decoding with stale catalogs after DDL loses rows.
/// - 15.14, 16.10, 17.6: the walsender's invalidation messages multiply without bound.
/// - 15.15, 16.11, 17.7: MERGE changes rows of a published table that has no replica identity.
const FIRST_SAFE_RELEASES: [(u32, u32); 4] = [(15, 15), (16, 11), (17, 7), (18, 0)];

impl SqlConnection {
    /// Returns every unmet requirement, with its remedy.
    pub async fn check_server(
        &self,
        requirements: &ServerRequirements<'_>,
    ) -> Result<Vec<Diagnostic>, SourceError> {
        let version_diagnostic = check_version(self.session_info.server_version);
        // Only these versions are known to have the catalogs and settings that `SERVER_INFO_QUERY`
        // reads.
        if !(130000..190000).contains(&self.session_info.server_version) {
            return Ok(Vec::from_iter(version_diagnostic));
        }
        let server_info: ServerInfo =
            self.query_json(SERVER_INFO_QUERY, &[&requirements.slot]).await?;
        let diagnostics = [
            version_diagnostic,
            server_info.check_wal_level(),
            server_info.check_capacity(
                "max_replication_slots",
                server_info.other_slot_count,
                server_info.max_slots,
            ),
            server_info.check_capacity(
                "max_wal_senders",
                server_info.other_sender_count,
                server_info.max_senders,
            ),
            server_info.check_replication_privilege(),
            server_info.check_function_privilege(),
            server_info.check_encoding(),
            server_info.check_wal_retention().filter(|_| !requirements.allow_unbounded_wal),
            server_info.check_synchronous_standbys(),
        ];
        Ok(diagnostics.into_iter().flatten().collect())
    }
}

fn check_version(version: u32) -> Option<Diagnostic> {
    let (major, minor) = (version / 10000, version % 10000);
    let [(min_major, _), .., (max_major, _)] = FIRST_SAFE_RELEASES;
    let Some((_, safe_minor)) = FIRST_SAFE_RELEASES.into_iter().find(|release| release.0 == major)
    else {
        let remedy = match major < min_major {
            true => "upgrade the source".to_owned(),
            false => format!("use a release of Outrigger that supports Postgres {major}"),
        };
        let reason = format!(
            "the source runs Postgres {major}, and only {min_major} to {max_major} are supported"
        );
        return Some(Diagnostic::new(reason, remedy));
    };
    (minor < safe_minor).then(|| {
        Diagnostic::new(
            format!("Postgres {major}.{minor} can leave changes out of its logical stream"),
            format!("update the source to {major}.{safe_minor} or a later minor release"),
        )
    })
}

impl ServerInfo {
    /// The remedy that sets `setting` to `value`, if ALTER SYSTEM would fail or have no effect.
    fn find_manual_remedy(&self, setting: &str, value: &str) -> Option<String> {
        if self.command_line_settings.iter().any(|name| name == setting) {
            return Some(format!(
                "set {setting}={value} on the server's command line, which overrides ALTER SYSTEM, \
                 or in the tool that starts it, such as Docker or Patroni; then restart Postgres"
            ));
        }
        (!self.allows_alter_system).then(|| {
            format!(
                "set {setting} = {value} in the server's configuration, since allow_alter_system \
                 is off; then restart Postgres"
            )
        })
    }

    fn format_restart_remedy(&self, setting: &str, value: &str) -> String {
        self.find_manual_remedy(setting, value).unwrap_or_else(|| {
            format!("ALTER SYSTEM SET {setting} = {value}; then restart Postgres")
        })
    }

    fn check_function_privilege(&self) -> Option<Diagnostic> {
        let (function, role) = (self.forbidden_function.as_ref()?, display_identifier(&self.role));
        Some(Diagnostic::new(
            format!("role {role} may not execute {function}, which writes the resume tokens"),
            format!("GRANT EXECUTE ON FUNCTION {function} TO {role}"),
        ))
    }

    fn check_capacity(&self, setting: &str, used_count: u32, limit: u32) -> Option<Diagnostic> {
        (used_count >= limit).then(|| {
            Diagnostic::new(
                format!("{setting} is {limit}, which leaves none for the follower"),
                self.format_restart_remedy(setting, &(used_count + 4).to_string()),
            )
        })
    }

    fn check_wal_level(&self) -> Option<Diagnostic> {
        let remedy = match (self.is_rds, self.is_cloud_sql) {
            (true, _) => "set rds.logical_replication to 1 in the parameter group; then reboot",
            (_, true) => "turn on the flag cloudsql.logical_decoding",
            _ => &self.format_restart_remedy("wal_level", "logical"),
        };
        (self.wal_level != "logical").then(|| {
            Diagnostic::new(format!("wal_level is {}, and must be logical", self.wal_level), remedy)
        })
    }

    fn check_replication_privilege(&self) -> Option<Diagnostic> {
        let role = display_identifier(&self.role);
        let remedy = match self.is_rds {
            true => format!("GRANT rds_replication TO {role};"),
            false => format!("ALTER ROLE {role} REPLICATION;"),
        };
        (!self.can_replicate)
            .then(|| Diagnostic::new(format!("the role {role} lacks REPLICATION"), remedy))
    }

    fn check_encoding(&self) -> Option<Diagnostic> {
        ["SQL_ASCII", "MULE_INTERNAL"].contains(&self.encoding.as_str()).then(|| {
            Diagnostic::new(
                format!(
                    "the database's encoding is {}, which does not convert to UTF8",
                    self.encoding
                ),
                "restore it into a database created with ENCODING 'UTF8'",
            )
        })
    }

    fn check_wal_retention(&self) -> Option<Diagnostic> {
        (self.max_slot_wal_keep_size == "-1").then(|| {
            let change = self.find_manual_remedy("max_slot_wal_keep_size", "'10GB'");
            let change = change.as_deref().unwrap_or(
                "ALTER SYSTEM SET max_slot_wal_keep_size = '10GB'; SELECT pg_reload_conf()",
            );
            Diagnostic::new(
                "max_slot_wal_keep_size is unlimited, so a stopped follower would fill the \
                 source's disk",
                format!(
                    "{change}; with a size that the disk can spare, or accept the risk with \
                     --allow-unbounded-wal"
                ),
            )
        })
    }

    fn check_synchronous_standbys(&self) -> Option<Diagnostic> {
        let ServerInfo { synchronous_standbys, application_name, .. } = self;
        is_synchronous_standby(synchronous_standbys, application_name).then(|| {
            Diagnostic::new(
                format!(
                    "synchronous_standby_names is '{synchronous_standbys}', so the follower \
                     would count as a standby and commits would wait for it"
                ),
                format!(
                    "list the real standbys by name in synchronous_standby_names, without * or \
                     {application_name}"
                ),
            )
        })
    }
}

/// `setting` is `[[FIRST|ANY] count (] name, ... [)]`.
pub(crate) fn is_synchronous_standby(setting: &str, application_name: &str) -> bool {
    split_names(setting)
        .iter()
        .any(|name| name == "*" || name.eq_ignore_ascii_case(application_name))
}

/// Splits a setting that lists names. A name in double quotes keeps its case and separators.
pub(super) fn split_names(setting: &str) -> Vec<String> {
    let is_separator = |c: char| c.is_whitespace() || "(),".contains(c);
    let names = setting.split('"').enumerate().flat_map(|(index, segment)| match index % 2 {
        0 => segment.split(is_separator).map(str::to_ascii_lowercase).collect(),
        _ => vec![segment.to_owned()],
    });
    names.filter(|name| !name.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_minor_releases_and_untested_major_versions_are_rejected() {
        for rejected_version in [140020, 150014, 160010, 170006, 190000, 200003] {
            assert!(check_version(rejected_version).is_some(), "{rejected_version}");
        }
        for safe_version in [150015, 160011, 170007, 180000, 180006] {
            assert_eq!(check_version(safe_version), None);
        }
    }

    #[test]
    fn standby_names_match_by_wildcard_or_in_any_case() {
        for matching_setting in ["*", "\"*\"", "ANY 1(a,*)", "a, OutRigger", "2 (\"Outrigger\", b)"]
        {
            assert!(is_synchronous_standby(matching_setting, "outrigger"), "{matching_setting}");
        }
        for other_setting in ["", "FIRST 1 (a, b)", "\"a, *\"", "outrigger2"] {
            assert!(!is_synchronous_standby(other_setting, "outrigger"), "{other_setting}");
        }
    }
}
