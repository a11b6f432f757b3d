//! TLS on both listeners.

use serde_json::json;

use super::*;

#[tokio::test]
async fn both_listeners_present_the_certificate() {
    let authority = CertificateAuthority::generate();
    let (identity, root) =
        (authority.issue_certificate("127.0.0.1"), authority.get_root_certificate_path());
    let files = [("tls_cert", &identity.certificate), ("tls_key", &identity.key)];
    let fixture =
        start_items_fixture(3000, &files.map(|(setting, path)| (setting, path.to_str().unwrap())))
            .await;
    for options in
        ["channel_binding=require", "sslnegotiation=direct", "max_protocol_version=latest"]
    {
        let url = format!(
            "{}?sslmode=verify-full&sslrootcert={}&{options}",
            fixture.outrigger.get_url(),
            root.display()
        );
        let mut psql = Version::V18.build_command("psql");
        psql.args(["-XAtc", ALL_ITEMS, &url]);
        assert_eq!(run_command(psql).await.expect_success().lines().count(), 3000, "{options}");
    }
    let root = reqwest::Certificate::from_pem(&std::fs::read(root).unwrap()).unwrap();
    assert_eq!(
        send_get_request(&fixture, "/healthz").await.status(),
        200,
        "loopback may do without"
    );
    let https_client =
        reqwest::Client::builder().no_proxy().tls_certs_only([root]).build().unwrap();
    let request =
        https_client.post(fixture.outrigger.get_http_url("/v1/query").replace("http:", "https:"));
    let request = request.bearer_auth(Outrigger::PASSWORD).json(&json!({"sql": ALL_ITEMS}));
    let response: Value = request.send().await.unwrap().json().await.unwrap();
    assert_eq!(response["rows"].as_array().unwrap().len(), 3000);
}

#[tokio::test]
async fn insecure_or_invalid_listener_fails_startup() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, TABLE, INDEX).await;
    let (authority, outrigger) = (CertificateAuthority::generate(), &mut fixture.outrigger);
    // These settings are rejected before a listener is opened.
    let (code, process_output) = outrigger.set_option("http", "0.0.0.0:0").run_to_exit().await;
    assert!(
        code == Some(2) && process_output.contains("allow_plaintext"),
        "{code:?} {process_output}"
    );

    outrigger
        .set_option("http", "127.0.0.1:0")
        .set_option("tls_cert", authority.issue_certificate("a").certificate);
    let (code, process_output) =
        outrigger.set_option("tls_key", authority.issue_certificate("b").key).run_to_exit().await;
    assert!(code == Some(2) && process_output.contains("b.key"), "{code:?} {process_output}");
    fixture.assert_no_slot_or_publication().await;
}
