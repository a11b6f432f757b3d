//! Compatibility with libpq's connection settings, on both SQL and replication connections.

mod certificates;
mod history;
mod keywords;
mod remedies;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use outrigger_pg::SqlState;
use outrigger_source::{Server, Source, SourceError};
use outrigger_testbed::{
    CertificateAuthority, Pgbouncer, Port, Postgres, Proxy, SlotSync, TempDirectory, Version,
    run_command,
};

fn parse_source(conninfo: &str, variables: &[(&str, &str)]) -> Result<Source, SourceError> {
    // Under CPU load, a login can exceed the default `connect_timeout`.
    let variables = [("HOME", "/nonexistent"), ("PGCONNECT_TIMEOUT", "60")].iter().chain(variables);
    Source::with_environment(Some(conninfo), variables.map(|(k, v)| (k.to_string(), v.to_string())))
}

/// Opens a SQL and a replication connection. Returns the server and whether both use TLS.
async fn connect_sql_and_replication(source: &Source) -> Result<(Server, bool), SourceError> {
    let (server, sql) = source.connect_to_primary().await?;
    let mut replication =
        server.connect_replication().await.expect("replication must connect if SQL does");
    assert_eq!(replication.identify_system().await.unwrap().source_id.database, "app");
    let query = "SELECT DISTINCT ssl FROM pg_stat_ssl WHERE pid IN (pg_backend_pid(), $1)";
    let row = sql.get_client().query_one(query, &[&replication.get_backend_pid()]).await.unwrap();
    Ok((server, row.get(0)))
}

/// Connects with `keywords`. `expected` is `Ok(is_encrypted)`, or `Err` with a substring of the
/// diagnostic.
async fn assert_connection_result(
    postgres: &Postgres,
    keywords: &str,
    expected: Result<bool, &str>,
) {
    let port = postgres.get_port();
    let conninfo = format!("host=localhost port={port} user=app password=app-secret {keywords}");
    let result = async { connect_sql_and_replication(&parse_source(&conninfo, &[])?).await }.await;
    match (result.map(|(_, is_encrypted)| is_encrypted), expected) {
        (Ok(is_encrypted), Ok(expected)) => assert_eq!(is_encrypted, expected, "{keywords}"),
        (Err(error), Err(expected_text)) => {
            let diagnostic = error.to_diagnostic().to_string();
            assert!(
                diagnostic.contains(expected_text) && !diagnostic.contains("secret"),
                "{keywords}: {diagnostic}"
            );
            assert!(!error.is_transient(), "{keywords}: {diagnostic}");
        }
        (result, _) => panic!("{keywords}: {result:?} instead of {expected:?}"),
    }
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
}

#[tokio::test]
async fn connects_with_every_password_method_and_unix_socket() {
    let postgres = Postgres::builder().with_version(Version::V15).start().await;
    assert_connection_result(&postgres, "", Ok(false)).await;
    assert_connection_result(
        &postgres,
        "password=wrong-secret",
        Err("password authentication failed"),
    )
    .await;
    assert_connection_result(&postgres, "password=''", Err("requires a password")).await;
    assert_connection_result(&postgres, "dbname=absent", Err("does not exist")).await;
    assert_connection_result(&postgres, "sslmode=require", Err("ssl off")).await;
    assert_connection_result(&postgres, "channel_binding=require", Err("channel_binding")).await;
    assert_connection_result(&postgres, "require_auth=scram-sha-256", Ok(false)).await;
    let socket = format!("host='{}' sslmode=verify-full", postgres.get_socket_dir().display());
    assert_connection_result(&postgres, &socket, Ok(false)).await;

    postgres
        .query_rows("SET password_encryption = md5; ALTER ROLE app PASSWORD 'app-secret'")
        .await;
    for method in ["md5", "password"] {
        postgres.set_hba(&[&format!("host all all 127.0.0.1/32 {method}")]).await;
        assert_connection_result(&postgres, "", Ok(false)).await;
        assert_connection_result(
            &postgres,
            "password=wrong-secret",
            Err("password authentication failed"),
        )
        .await;
        assert_connection_result(
            &postgres,
            &format!("require_auth=!{method}"),
            Err("require_auth"),
        )
        .await;
    }
}

#[tokio::test]
async fn connects_with_every_sslmode_and_client_certificates() {
    let (authority, untrusted_authority) =
        (CertificateAuthority::generate(), CertificateAuthority::generate());
    let postgres =
        Postgres::builder().with_version(Version::V18).with_tls(&authority).start().await;
    let [trusted_root, untrusted_root] = [&authority, &untrusted_authority]
        .map(|ca| format!("sslrootcert={}", ca.get_root_certificate_path().display()));
    let cases = [
        ("sslmode=disable".to_owned(), Ok(false)),
        ("sslmode=allow".into(), Ok(false)),
        ("".into(), Ok(true)),
        (format!("sslmode=prefer {untrusted_root}"), Ok(false)),
        ("sslmode=require channel_binding=require".into(), Ok(true)),
        ("sslmode=require ssl_max_protocol_version=TLSv1.2".into(), Ok(true)),
        ("sslmode=require sslnegotiation=direct".into(), Ok(true)),
        (format!("sslmode=require {untrusted_root}"), Err("TLS failed")),
        ("sslmode=verify-ca".into(), Err("no root certificate")),
        ("sslmode=verify-ca sslrootcert=/nonexistent/ca".into(), Err("/nonexistent/ca")),
        (format!("sslmode=verify-ca {trusted_root} host=127.0.0.1"), Ok(true)),
        (format!("sslmode=verify-ca {untrusted_root} host=127.0.0.1"), Err("TLS failed")),
        (format!("sslmode=verify-full {trusted_root}"), Ok(true)),
        (format!("sslmode=verify-full {trusted_root} hostaddr=127.0.0.1"), Ok(true)),
        (format!("sslmode=verify-full {trusted_root} host=127.0.0.1"), Err("not \"127.0.0.1\"")),
        ("sslrootcert=system".into(), Err("TLS failed")),
    ];
    for (keywords, expected) in cases {
        assert_connection_result(&postgres, &keywords, expected).await;
    }

    postgres.set_hba(&["hostnossl all all all reject"]).await;
    assert_connection_result(&postgres, "sslmode=allow", Ok(true)).await;
    assert_connection_result(&postgres, "sslmode=disable", Err("pg_hba.conf")).await;
    postgres.set_hba(&["hostssl all all all reject"]).await;
    assert_connection_result(&postgres, "sslmode=prefer", Ok(false)).await;

    postgres.set_hba(&["hostssl all all all cert"]).await;
    let client = authority.issue_certificate("app");
    let (certificate, key) = (client.certificate.display(), client.key.display());
    let identity = format!("sslmode=require password='' sslcert={certificate} sslkey={key}");
    set_mode(&client.key, 0o644);
    assert_connection_result(&postgres, &identity, Err("chmod 600")).await;
    set_mode(&client.key, 0o600);
    assert_connection_result(&postgres, &identity, Ok(true)).await;
    assert_connection_result(&postgres, "sslmode=require", Err("certificate")).await;
}

/// With OpenSSL's defaults, a certificate has a Common Name but no subjectAltName, and is either a
/// CA certificate or X.509 version 1.
#[tokio::test]
async fn accepts_certificates_created_with_openssl_defaults() {
    let files = TempDirectory::new("openssl");
    let new_key = "req -new -nodes -newkey rsa:2048";
    let commands = [
        format!("{new_key} -x509 -subj /CN=localhost -keyout own.key -out own.crt"),
        format!("{new_key} -x509 -subj /CN=root -keyout root.key -out root.crt"),
        "req -new -x509 -subj /CN=root -key own.key -out namesake.crt".to_owned(),
        format!("{new_key} -subj /CN=localhost -keyout signed.key -out signed.csr"),
        "x509 -req -sha384 -in signed.csr -CA root.crt -CAkey root.key -out signed.crt".to_owned(),
    ];
    for arguments in commands {
        let mut openssl = Command::new("openssl");
        openssl.args(arguments.split(' ')).current_dir(files.get_path());
        run_command(openssl).await.expect_success();
    }
    let build_verify_keywords = |root: &str| {
        let root = files.join(&format!("{root}.crt"));
        format!("sslmode=verify-full channel_binding=require sslrootcert={}", root.display())
    };

    let postgres = Postgres::builder().with_tls(&CertificateAuthority::generate()).start().await;
    for (server, root) in [("own", "own"), ("signed", "root")] {
        for extension in ["crt", "key"] {
            let contents = fs::read(files.join(&format!("{server}.{extension}"))).unwrap();
            fs::write(postgres.get_data_dir().join(format!("server.{extension}")), contents)
                .unwrap();
        }
        postgres.set_option("ssl", "on").await;
        assert_connection_result(&postgres, "sslmode=require", Ok(true)).await;
        assert_connection_result(&postgres, &build_verify_keywords(root), Ok(true)).await;
        assert_connection_result(&postgres, &build_verify_keywords("namesake"), Err("TLS failed"))
            .await;
        assert_connection_result(
            &postgres,
            &(build_verify_keywords(root) + " host=127.0.0.1"),
            Err("not \"127.0.0.1\""),
        )
        .await;
    }
}

#[tokio::test]
async fn variables_services_and_password_files_are_reread() {
    let postgres = Postgres::start().await;
    let (home, port) = (TempDirectory::new("home"), postgres.get_port().to_string());
    let services =
        format!("\u{feff}# ours\r\n[shop]\r\nport={port}\r\nuser=app\r\n[other]\r\nport=1");
    home.write_file(".pg_service.conf", services);
    let format_passfile =
        |password| format!("elsewhere:*:*:*:no\r\n127.0.0.1:{port}:*:app:{password}\r\n");
    let passfile = home.write_file(".pgpass", format_passfile("app-secret"));
    let variables = [
        ("HOME", home.get_path().to_str().unwrap()),
        ("PGHOST", "127.0.0.1"),
        ("PGUSER", "overruled"),
    ];
    let source = parse_source("service=shop", &variables).unwrap();
    assert_eq!(source.to_string(), format!("app@127.0.0.1:{port}/app"));

    set_mode(&passfile, 0o644);
    assert!(
        connect_sql_and_replication(&source).await.unwrap_err().to_string().contains("chmod 600")
    );
    set_mode(&passfile, 0o600);
    let (server, _) = connect_sql_and_replication(&source).await.unwrap();

    postgres.run("ALTER ROLE app PASSWORD 'new:secret'").await;
    assert_eq!(
        server.connect_sql().await.err().unwrap().get_sqlstate(),
        Some(SqlState::INVALID_PASSWORD)
    );
    assert_eq!(
        server.connect_replication().await.err().unwrap().get_sqlstate(),
        Some(SqlState::INVALID_PASSWORD)
    );
    home.write_file(".pgpass", format_passfile("new\\:secret"));
    assert!(server.connect_sql().await.is_ok() && server.connect_replication().await.is_ok());
}

#[test]
fn invalid_setting_error_names_the_keyword() {
    for (conninfo, expected_text) in [
        ("hots=a", "hots"),
        ("postgres://me:secret@a/db?pool=5", "pool"),
        ("postgres://me:secret/db", "port"),
        ("sslmode=yes", "verify-full"),
        ("sslrootcert=system sslmode=require", "verify-full"),
        ("host=a,b,c port=1,2", "port"),
        ("connect_timeout=5s", "connect_timeout"),
        ("target_session_attrs=standby", "target_session_attrs"),
        ("gssencmode=require", "gssencmode"),
        ("service=absent", "absent"),
    ] {
        let diagnostic = parse_source(conninfo, &[]).unwrap_err().to_diagnostic().to_string();
        assert!(
            diagnostic.contains(expected_text) && !diagnostic.contains("secret"),
            "{conninfo}: {diagnostic}"
        );
    }
    assert_eq!(
        parse_source("postgres://me:secret@a,b:1/db", &[]).unwrap().to_string(),
        "me@a:5432,b:1/db"
    );
}

#[tokio::test]
async fn primary_discovery_skips_standbys_and_unreachable_hosts() {
    let mut primary = Postgres::start().await;
    let standby = primary.start_standby(SlotSync::Off).await;
    let (stalled_proxy, closed_port) = (Proxy::start(primary.get_port()).await, Port::reserve());
    stalled_proxy.stall_traffic();
    let url = Postgres::format_url(&[
        stalled_proxy.get_port(),
        closed_port.get_number(),
        standby.get_port(),
        primary.get_port(),
    ]);
    let source_without_timeout = parse_source(&format!("{url}?connect_timeout=0"), &[]).unwrap();
    let (server, sql) = source_without_timeout.connect_to_primary().await.unwrap();
    assert_eq!(server.to_string(), format!("127.0.0.1:{}", primary.get_port()));
    let old_identity = server.connect_replication().await.unwrap().identify_system().await.unwrap();

    primary.stop().await;
    sql.wait_until_closed().await;
    assert!(sql.read_slot("any").await.unwrap_err().is_transient());
    let standby_url = Postgres::format_url(&[closed_port.get_number(), standby.get_port()]);
    for (url, expected) in
        [(standby_url, "standby"), (format!("{url}?connect_timeout=1"), "no response")]
    {
        let error = parse_source(&url, &[]).unwrap().connect_to_primary().await.err().unwrap();
        assert!(error.is_transient() && error.to_string().contains(expected), "{error}");
    }

    standby.promote().await;
    let (server, _) = source_without_timeout.connect_to_primary().await.unwrap();
    let new_identity = server.connect_replication().await.unwrap().identify_system().await.unwrap();
    assert_eq!(
        (&new_identity.source_id, new_identity.history.current.id.0),
        (&old_identity.source_id, 2)
    );
    assert!(new_identity.history.contains(old_identity.history.current, old_identity.flush_lsn));
    assert!(!new_identity.history.contains(old_identity.history.current, new_identity.flush_lsn));
}

#[tokio::test]
async fn pooler_is_rejected_without_changing_its_session_settings() {
    let postgres = Postgres::builder().with_setting("timezone", "Asia/Tokyo").start().await;
    for ignored_parameters in ["extra_float_digits", "options,replication"] {
        let ignore_setting = format!("ignore_startup_parameters = {ignored_parameters}");
        let settings = ["pool_mode = transaction", "default_pool_size = 1", &ignore_setting];
        let pooler = Pgbouncer::start(postgres.get_port(), &settings).await;
        let error =
            parse_source(&pooler.get_url(), &[]).unwrap().connect_to_primary().await.err().unwrap();
        assert!(
            error.to_string().contains("direct connection") && !error.is_transient(),
            "{error}"
        );

        let config = pooler.get_url().parse().unwrap();
        let application = outrigger_testbed::Client::connect(&config).await.unwrap();
        assert_eq!(application.query_value("SHOW search_path").await, "\"$user\", public");
        assert_eq!(application.query_value("SHOW TimeZone").await, "Asia/Tokyo");
    }
}
