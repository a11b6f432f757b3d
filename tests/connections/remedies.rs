//! The remedy for each server error must match the error's cause.

use super::*;

#[tokio::test]
async fn each_login_failure_has_its_own_remedy() {
    for version in [Version::V15, Version::V18] {
        let postgres = Postgres::builder().with_version(version).start().await;
        let admin = postgres.connect("postgres", "postgres").await;
        admin.run("CREATE ROLE reader LOGIN PASSWORD 'x'").await;
        let base_conninfo = format!(
            "host=127.0.0.1 port={} user=reader password=x dbname=app",
            postgres.get_port()
        );
        // The statements accumulate. The server checks for each case's error before it checks for
        // the errors of the earlier cases.
        for (statement, keywords, expected) in [
            ("", "", "REPLICATION"),
            ("", "options=-cabsent=1", "PGOPTIONS"),
            ("", "options=-cwork_mem=x", "PGOPTIONS"),
            ("", "options=-clog_statement=all", "PGOPTIONS"),
            ("ALTER DATABASE app CONNECTION LIMIT 0", "", "ALTER DATABASE … CONNECTION LIMIT"),
            ("REVOKE CONNECT ON DATABASE app FROM PUBLIC", "", "GRANT CONNECT"),
            ("ALTER DATABASE app ALLOW_CONNECTIONS false", "", "ALLOW_CONNECTIONS"),
            ("ALTER ROLE reader CONNECTION LIMIT 0", "", "ALTER ROLE … CONNECTION LIMIT"),
            ("ALTER ROLE reader NOLOGIN", "", "give that role LOGIN"),
        ] {
            admin.run(statement).await;
            let source = parse_source(&format!("{base_conninfo} {keywords}"), &[]).unwrap();
            let result =
                async { source.connect_to_primary().await?.0.connect_replication().await }.await;
            let diagnostic = result.err().expect(expected).to_diagnostic();
            assert!(diagnostic.remedy.contains(expected), "{version} {keywords}: {diagnostic}");
        }
    }
}

#[tokio::test]
async fn errors_that_depend_on_the_data_name_the_row_or_the_slot() {
    let postgres = Postgres::builder().with_version(Version::V17).start().await;
    postgres.run("SELECT pg_create_logical_replication_slot('s', 'pgoutput')").await;
    postgres.run("CREATE TABLE t AS SELECT 1 AS id").await;
    let (_, sql) =
        parse_source(&postgres.get_url(), &[]).unwrap().connect_to_primary().await.unwrap();
    let decode_sql = "SELECT pg_logical_slot_peek_binary_changes(
        's', NULL, NULL, 'proto_version', '1', 'publication_names', 'absent')";
    for (statement, expected) in [
        (decode_sql, "pg_drop_replication_slot"),
        (r"SELECT convert_from('\x81', 'WIN1252')", "UPDATE or DELETE the row"),
    ] {
        let error = SourceError::from(sql.get_client().batch_execute(statement).await.unwrap_err());
        assert!(error.to_diagnostic().remedy.contains(expected), "{}", error.to_diagnostic());
    }
}
