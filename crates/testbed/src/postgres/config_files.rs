//! Formats the contents of `postgresql.conf` and `pg_hba.conf`.

pub(super) fn format_setting_line(name: &str, value: &str) -> String {
    format!("{name} = '{}'\n", value.replace('\\', "\\\\").replace('\'', "''"))
}

/// Formats `pg_hba.conf` with `extra_lines`. Unix socket connections are trusted, since the
/// socket's directory is private.
pub(super) fn format_hba_file(extra_lines: &str) -> String {
    format!(
        "local all,replication postgres trust\n{extra_lines}\n\
         local all all trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
    )
}
