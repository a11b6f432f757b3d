use std::time::Duration;

use super::*;
use crate::{cli, exit};

/// Returns the parsed settings of `outrigger run`, or the usage error's message.
fn load_settings(
    file: &str,
    variables: &[(&str, &str)],
    flags: &[&str],
) -> Result<Settings, String> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("outrigger.toml");
    std::fs::write(&path, file).unwrap();
    let base_arguments = ["outrigger", "--config", path.to_str().unwrap(), "run"];
    let flags =
        cli::build_command().try_get_matches_from(base_arguments.iter().chain(flags)).unwrap();
    let get_variable =
        |name: &str| variables.iter().find(|(key, _)| *key == name).map(|it| it.1.to_owned());
    RawSettings::from_sources(SETTINGS, &flags, get_variable).and_then(Settings::new).map_err(
        |error| {
            assert!(exit::is_usage_error(&error), "{error}");
            error.to_string().replace(path.to_str().unwrap(), "outrigger.toml")
        },
    )
}

#[test]
fn the_command_line_is_well_formed() {
    cli::build_command().debug_assert();
    for line in ["outrigger --allow-plaintext run", "outrigger run --failover-slot off"] {
        cli::build_command().try_get_matches_from(line.split(' ')).unwrap();
    }
}

#[test]
fn precedence_is_flag_then_variable_then_file() {
    let file = "name = 'file'\nmemory = '1GB'\nmax_pending = 7\nallow_unbounded_wal = true";
    let variables = [
        ("OUTRIGGER_NAME", "variable"),
        ("OUTRIGGER_MEMORY", "2 gb"),
        ("OUTRIGGER_MAX_PENDING", ""),
    ];
    let flags = ["--name", "flag", "--allow-unbounded-wal=off", "--allow-plaintext"];
    let settings = load_settings(file, &variables, &flags).unwrap();
    assert_eq!(settings.name.get_slot_name(), "outrigger_flag");
    assert_eq!((settings.memory.0, settings.max_pending.get()), (2 << 30, 7));
    assert!(!settings.allow_unbounded_wal && settings.allow_plaintext);
    assert_eq!(settings.max_staleness.0, Some(Duration::from_secs(30)));
    assert!(settings.is_set("name") && !settings.is_set("listen"));
}

#[test]
fn file_parsing_ignores_bom_line_endings_and_spacing() {
    let canonical_file =
        "memory = \"256MB\"\nmax_staleness = \"90s\"\nall_columns = [\"a\", \"s.b\"]\n";
    let windows_file = format!("\u{feff}# ours\r\n\r\n{}", canonical_file.replace('\n', " \r\n"));
    let irregular_file =
        "  memory='256 MiB' # enough\nmax_staleness = '1.5MIN'\nall_columns = 'A, S.b,'";
    for file in [canonical_file, &windows_file, irregular_file] {
        let settings = load_settings(file, &[], &[]).unwrap();
        assert_eq!(settings.memory.0, 256 << 20);
        assert_eq!(settings.max_staleness.0, Some(Duration::from_secs(90)));
        assert_eq!(settings.all_columns, [TableName::new("public", "a"), TableName::new("s", "b")]);
    }
}

#[test]
fn relative_paths_resolve_against_settings_file() {
    let settings =
        load_settings("indexes = 'i.sql'\ndata_dir = '/data'", &[], &["--tls-key=k"]).unwrap();
    assert!(settings.indexes.is_absolute() && settings.indexes.ends_with("i.sql"));
    assert_eq!((settings.data_dir, settings.tls_key), ("/data".into(), Some("k".into())));
}

#[test]
fn a_list_keeps_commas_in_quotes_and_takes_repeated_flags() {
    let flags = ["--all-columns", r#""a,b",c"#, "--all-columns", "d"];
    let tables = load_settings("", &[], &flags).unwrap().all_columns;
    assert_eq!(tables, ["a,b", "c", "d"].map(|name| TableName::new("public", name)));
}

#[test]
fn password_is_parsed_verbatim() {
    for (literal, expected) in [("' a b '", " a b "), ("1_000", "1_000"), ("0x1F", "0x1F")] {
        let settings = load_settings(&format!("password = {literal}"), &[], &[]).unwrap();
        assert_eq!(settings.password.unwrap().0, expected);
    }
}

#[test]
fn errors_include_location_and_omit_secrets() {
    let files = [
        "\n\nmemroy = '1GB'",
        "data-dir = 'x'",
        "colour = true",
        "[outrigger]\nmemory = '1GB'",
        "memory = 512MB",
        "memory = \u{201c}512MB\u{201d}",
        "memory =\u{a0}'512MB'",
        "memory = 512",
        "memory = '1MB'",
        "memory = '1GB'\nmemory = '2GB'",
        "memory = ['1GB']",
        "max_staleness = 30",
        "max_staleness = '0s'",
        "ingress_deadline = '-1s'",
        "max_pending = 0",
        "listen = 5544",
        "name = 'EU-1'",
        "allow_unbounded_wal = 'maybe'",
        "password = hunter2",
        "source = \"postgres://app:hunter2@db",
    ];
    let file_results = files.map(|file| load_settings(file, &[], &[]));
    let non_file_results = [
        load_settings("", &[("OUTRIGGER_LOAD_RATE", "fast")], &[]),
        load_settings("", &[], &["--log-format", "xml"]),
        load_settings("", &[], &["--password", "hunter2"]),
    ];
    let messages: Vec<_> =
        file_results.into_iter().chain(non_file_results).map(|it| it.err().unwrap()).collect();
    let messages = messages.join("\n");
    assert!(!messages.contains("hunter2"), "{messages}");
    insta::assert_snapshot!(messages);
}

#[test]
fn the_packaged_file_is_valid() {
    load_settings(include_str!("../../../../packaging/outrigger.toml"), &[], &[]).unwrap();
}

/// `UPDATE_DOCS=1 cargo test reference` regenerates `docs/settings.md`.
#[test]
fn settings_reference_is_up_to_date() {
    const GENERATED_MARKER: &str =
        "<!-- The rest is written by a test: UPDATE_DOCS=1 cargo test reference -->\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
    let page = std::fs::read_to_string(path).unwrap();
    let mut expected_page =
        format!("{}{GENERATED_MARKER}", page.split_once(GENERATED_MARKER).unwrap().0);
    for group in SETTINGS.chunk_by(|a, b| a.heading == b.heading) {
        expected_page += &format!(
            "\n## {}\n\n| Setting | Default | Meaning |\n|---|---|---|\n",
            group[0].heading
        );
        for Setting { key, default, doc, .. } in group {
            let default =
                if default.is_empty() { "none".to_owned() } else { format!("`{default}`") };
            expected_page += &format!("| `{key}` | {default} |{doc} |\n");
        }
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, expected_page).unwrap();
    } else {
        assert!(
            page == expected_page,
            "docs/settings.md is out of date: UPDATE_DOCS=1 cargo test reference"
        );
    }
}
