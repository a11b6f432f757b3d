//! Every libpq keyword and environment variable is either applied or rejected.

use futures_util::StreamExt;

use super::*;

#[tokio::test]
async fn read_write_skips_the_host_that_libpq_skips() {
    let (read_only_server, writable_server) = tokio::join!(Postgres::start(), Postgres::start());
    read_only_server.set_option("default_transaction_read_only", "on").await;
    let url = Postgres::format_url(&[read_only_server.get_port(), writable_server.get_port()]);
    let url = format!("{url}?target_session_attrs=read-write");
    let mut psql = writable_server.build_command("psql");
    psql.args(["-XAtc", "SHOW port", &url]);
    let expected = format!("127.0.0.1:{}", run_command(psql).await.expect_success().trim());
    assert_eq!(
        parse_source(&url, &[]).unwrap().connect_to_primary().await.unwrap().0.to_string(),
        expected
    );

    let single_host_source =
        parse_source(&read_only_server.get_url(), &[("PGTARGETSESSIONATTRS", "read-write")])
            .unwrap();
    let error = single_host_source.connect_to_primary().await.err().unwrap();
    assert!(error.is_transient() && error.to_string().contains("read_only"), "{error}");

    // Without `target_session_attrs`, the read-only server is accepted, and the session can write.
    let (_, sql) =
        parse_source(&read_only_server.get_url(), &[]).unwrap().connect_to_primary().await.unwrap();
    sql.get_client().batch_execute("CREATE PUBLICATION p").await.unwrap();
}

#[tokio::test]
async fn connect_to_primaries_yields_every_primary_and_every_error() {
    let (first_primary, second_primary) = tokio::join!(Postgres::start(), Postgres::start());
    let (standby, closed_port) =
        (first_primary.start_standby(SlotSync::Off).await, Port::reserve());
    let url = Postgres::format_url(&[
        closed_port.get_number(),
        first_primary.get_port(),
        standby.get_port(),
        second_primary.get_port(),
    ]);
    let mut attempts = parse_source(&url, &[]).unwrap().connect_to_primaries();
    let (mut primaries, mut errors) = (Vec::new(), Vec::new());
    while let Some(result) = attempts.next().await {
        match result {
            Ok((server, _)) => primaries.push(server.to_string()),
            Err(error) => errors.push(error),
        }
    }
    let mut expected = [first_primary.get_port(), second_primary.get_port()]
        .map(|port| format!("127.0.0.1:{port}"));
    expected.sort();
    primaries.sort();
    assert_eq!((primaries.as_slice(), errors.len()), (expected.as_slice(), 2));
    let diagnostic = SourceError::combine(errors).to_diagnostic();
    assert!(diagnostic.remedy.contains("list the primary") && diagnostic.remedy.contains("port"));
}

#[tokio::test]
async fn keywords_take_precedence_as_in_libpq() {
    let postgres = Postgres::start().await;
    for (query, variables) in [
        ("requiressl=1", &[("PGSSLMODE", "disable")][..]),
        ("sslmode=disable&requiressl=1", &[]),
        ("", &[("PGREQUIRESSL", "1")]),
    ] {
        let source = parse_source(&format!("{}?{query}", postgres.get_url()), variables).unwrap();
        let error = source.connect_to_primary().await.err().expect(query);
        assert!(error.to_string().contains("ssl off"), "{query}: {error}");
    }
    let query = "fallback_application_name=reports&keepalives_idle=0&client_encoding=auto&\
                 target_session_attrs=prefer-standby&replication=database";
    let source =
        parse_source(&format!("{}?{query}", postgres.get_url()), &[("PGGEQO", "off")]).unwrap();
    let (_, sql) = source.connect_to_primary().await.unwrap();
    let settings = "SELECT current_setting('application_name') || ' ' || current_setting('geqo')";
    assert_eq!(
        sql.get_client().query_one(settings, &[]).await.unwrap().get::<_, &str>(0),
        "reports off"
    );
}

#[test]
fn unsupported_value_error_names_the_keyword() {
    for (conninfo, variable, expected) in [
        ("sslmode=''", Some(("PGSSLMODE", "verify-full")), "sslmode"),
        ("postgres://a/db?sslmode=", Some(("PGSSLMODE", "verify-full")), "sslmode"),
        ("channel_binding=''", Some(("PGCHANNELBINDING", "require")), "channel_binding"),
        ("gssencmode=''", Some(("PGGSSENCMODE", "require")), "gssencmode"),
        ("target_session_attrs=''", None, "target_session_attrs"),
        ("host=a,b target_session_attrs=prefer-standby", None, "target_session_attrs"),
        ("", Some(("PGSSLMODE", "")), "PGSSLMODE"),
        ("", Some(("PGLOADBALANCEHOSTS", "yes")), "PGLOADBALANCEHOSTS"),
        ("", Some(("PGMAXPROTOCOLVERSION", "2.0")), "PGMAXPROTOCOLVERSION"),
        ("", Some(("PGCLIENTENCODING", "LATIN1")), "PGCLIENTENCODING"),
        ("service=shop", Some(("PGSERVICEFILE", "/nonexistent/file")), "/nonexistent/file"),
        ("replication=true", None, "replication"),
        ("sslkeylogfile=keys", None, "sslkeylogfile"),
        ("scram_server_key=AAAA", None, "scram_server_key"),
    ] {
        let diagnostic =
            parse_source(conninfo, variable.as_slice()).expect_err(expected).to_diagnostic();
        assert!(diagnostic.reason.contains(expected), "{conninfo}: {diagnostic}");
    }
}
