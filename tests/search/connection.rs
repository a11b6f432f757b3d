//! The settings for the connection to the cluster.

use super::opensearch_proxy::OpenSearchProxy;
use super::*;

#[tokio::test]
async fn tls_and_credentials_work_and_the_password_is_redacted() {
    let fixture = SearchFixture::new("secured", &format_table_with_rows(3), "(v)").await;
    let (search_proxy, authority) =
        (OpenSearchProxy::start(fixture.cluster).await, CertificateAuthority::generate());
    // "admin:hunter@2"
    search_proxy.update_rules(|rules| rules.authorization = Some("Basic YWRtaW46aHVudGVyQDI="));
    let (port, _listener_task) =
        search_proxy.start_tls_listener(&authority.issue_certificate("127.0.0.1")).await;
    let (mut outrigger, other_authority) =
        (fixture.create_follower_via(0), CertificateAuthority::generate());
    for (password, trusted_authority, expected) in
        [("hunter%402", &other_authority, "certificate"), ("hunter3", &authority, "401")]
    {
        outrigger.set_option("opensearch", format!("https://admin:{password}@127.0.0.1:{port}"));
        outrigger
            .set_option("opensearch_ca", trusted_authority.get_root_certificate_path())
            .start();
        let has_reason =
            |status: &Status| status.get_index("secured")["reason"].to_string().contains(expected);
        assert!(
            !outrigger.wait_for_status(expected, has_reason).await.to_string().contains("hunter")
        );
        outrigger.terminate().await;
    }
    outrigger
        .set_option("opensearch", format!("https://admin:hunter%402@127.0.0.1:{port}"))
        .start();
    fixture.wait_until_matches(ALL_ROWS).await;
    assert!(!outrigger.read_log().contains("hunter"));
}

#[tokio::test]
async fn invalid_settings_are_refused() {
    let postgres = Postgres::start().await;
    postgres.run(TABLE).await;
    let cluster_url = format!("http://{}", Port::reserve().get_address());
    for (settings, expected) in [
        (&[][..], "setting is not set"),
        (&[("opensearch", "admin:hunter2@search")], "is not a list of URLs"),
        (&[("opensearch", &cluster_url), ("opensearch_ca", "missing.pem")], "TLS to the cluster"),
        (&[("opensearch", &cluster_url), ("lease_renewal", "6s")], "not safely below"),
        (&[("lease_group", "g")], "opensearch is not"),
    ] {
        let mut outrigger =
            Outrigger::new(BINARY, &postgres.get_url(), "CREATE INDEX s ON t USING opensearch (v)");
        settings.iter().for_each(|(name, value)| _ = outrigger.set_option(name, value));
        let (code, log) = outrigger.run_to_exit().await;
        assert!(code == Some(2) && log.contains(expected) && !log.contains("hunter"), "{log}");
    }
}
