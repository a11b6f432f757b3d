//! The output of `query` and `verify`, and how `query` connects to the follower.

use super::*;

const SCHEMA: &str = r"
    CREATE TABLE t (id bigint PRIMARY KEY, v text, n numeric, note text);
    INSERT INTO t VALUES (9007199254740993, 'a', 1.10, E'two\nlines \x1b[31m'),
                         (-2, 'a', NULL, '日本'), (3, 'b', 3, '')";
const COVERING_INDEX: &str = "CREATE INDEX t_v ON t (v) INCLUDE (n, note);";
const LOOKUP: &str = "SELECT id, note, n FROM t WHERE v = $1 ORDER BY id";

#[tokio::test]
async fn query_and_verify_print_tables_and_json() {
    let FollowerFixture { outrigger, postgres: _postgres } =
        &FollowerFixture::start(SCHEMA, COVERING_INDEX).await;
    let mut transcript = String::new();
    for arguments in [
        &["query", "--strong", LOOKUP, "a"][..],
        &["query", LOOKUP, "nobody"],
        &["query", "SELECT v FROM t WHERE id = $1", "-2"],
        &["query", "SELECT id FROM t WHERE note = 'x'"],
        &["verify", "t_nothing"],
    ] {
        let Output { code, stdout, stderr } = outrigger.run_cli(arguments).await;
        transcript +=
            &format!("$ {}\n{stdout}{stderr}exit {}\n\n", arguments.join(" "), code.unwrap());
    }
    insta::assert_snapshot!("transcript", transcript);

    let json = outrigger.run_cli(&["query", "--json", LOOKUP, "a"]).await;
    assert!(json.stdout.contains("9007199254740993") && json.stdout.contains("1.10"), "{json:?}");
    insta::assert_json_snapshot!("query", to_json_shape(&json.parse_json()));
    assert_output_contains(&outrigger.run_cli(&["verify"]).await, 0, "t_v 3 0 0 0");
    insta::assert_json_snapshot!(
        "verify",
        to_json_shape(&outrigger.run_cli(&["verify", "--json"]).await.parse_json())
    );
}

#[tokio::test]
async fn query_needs_only_the_data_directory_even_under_tls() {
    let mut fixture =
        FollowerFixture::prepare(Postgres::start().await, SCHEMA, COVERING_INDEX).await;
    let authority = CertificateAuthority::generate();
    let identity = authority.issue_certificate("lookups.example");
    fixture
        .outrigger
        .set_option("tls_cert", &identity.certificate)
        .set_option("tls_key", &identity.key);
    fixture.outrigger.set_option("http", "127.0.0.1:0").start_and_wait_until_ready().await;
    for setting in ["tls_cert", "tls_key", "http", "password"] {
        fixture.outrigger.unset_option(setting);
    }
    assert_output_contains(
        &fixture.outrigger.run_cli(&["query", "--strong", LOOKUP, "b"]).await,
        0,
        "(1 row)",
    );
}
