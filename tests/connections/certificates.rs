//! TLS and SCRAM logins, each compared with libpq's result.

use outrigger_testbed::{CertificateSpec, OpensslFiles};

use super::*;

const CA: CertificateSpec = CertificateSpec {
    extensions: "basicConstraints=critical,CA:TRUE\nkeyUsage=keyCertSign,cRLSign",
    ..CertificateSpec::DEFAULT
};
const LEAF: CertificateSpec = CertificateSpec { issuer: Some("root"), ..CertificateSpec::DEFAULT };

struct TlsFixture {
    postgres: Postgres,
    files: OpensslFiles,
    authority: CertificateAuthority,
}

impl TlsFixture {
    async fn start() -> TlsFixture {
        let (authority, files) = (CertificateAuthority::generate(), OpensslFiles::default());
        let root = CertificateSpec { common_name: "root", key_type: "rsa:2048", ..CA };
        files.create_certificate("root", root).await;
        let intermediate = CertificateSpec { common_name: "middle", issuer: Some("root"), ..CA };
        files.create_certificate("intermediate", intermediate).await;
        TlsFixture {
            postgres: Postgres::builder().with_tls(&authority).start().await,
            files,
            authority,
        }
    }

    /// Creates the certificate `server` from `spec`, and configures Postgres to present it. The
    /// chain includes the issuer if that is `intermediate`.
    async fn install_certificate(&self, spec: CertificateSpec<'_>) {
        self.files.create_certificate("server", spec).await;
        let names =
            ["server"].into_iter().chain(spec.issuer.filter(|name| *name == "intermediate"));
        let chain: String =
            names.map(|name| self.files.read_file(&format!("{name}.crt"))).collect();
        let directory = self.postgres.get_data_dir();
        fs::write(directory.join("server.crt"), chain).unwrap();
        fs::write(directory.join("server.key"), self.files.read_file("server.key")).unwrap();
        self.postgres.set_option("ssl", "on").await;
    }

    /// Asserts that libpq and Outrigger both give `expected`, as in [`assert_connection_result`].
    /// Each `@` in `keywords` is replaced with the directory of `self.files`.
    async fn assert_login(&self, keywords: &str, expected: Result<bool, &str>) {
        let directory = self.files.get_path("");
        let keywords = format!(
            "hostaddr=127.0.0.1 connect_timeout=60 {}",
            keywords.replace('@', directory.to_str().unwrap())
        );
        let mut psql = self.postgres.build_command("psql");
        psql.env("HOME", "/nonexistent").args([
            "-XAtwc",
            "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
            &format!("host=localhost {keywords}"),
        ]);
        let output = run_command(psql).await;
        let libpq_result = (output.code == Some(0)).then(|| output.stdout.trim() == "t");
        assert_eq!(libpq_result, expected.ok(), "libpq with {keywords}: {}", output.stderr);
        assert_connection_result(&self.postgres, &keywords, expected).await;
    }
}

const VERIFY_FULL: &str = "sslmode=verify-full sslrootcert=@root.crt";

#[tokio::test]
async fn every_certificate_that_libpq_accepts_supports_tls_and_channel_binding() {
    let fixture = TlsFixture::start().await;
    for spec in [
        CertificateSpec { key_type: "ec -pkeyopt ec_paramgen_curve:P-521", ..LEAF },
        CertificateSpec { key_type: "rsa-pss", ..LEAF },
        CertificateSpec { issuer: Some("intermediate"), extensions: "", ..LEAF },
        CertificateSpec { extensions: "basicConstraints=critical,CA:TRUE", ..LEAF },
        CertificateSpec { signing_options: "-sha384 -sigopt rsa_padding_mode:pss", ..LEAF },
        CertificateSpec { signing_options: "-sha224", ..LEAF },
        CertificateSpec { signing_options: "-sha3-256", ..LEAF },
    ] {
        fixture.install_certificate(spec).await;
        fixture
            .assert_login("sslrootcert=@root.crt ssl_max_protocol_version=TLSv1.2", Ok(true))
            .await;
        fixture.assert_login(&format!("{VERIFY_FULL} channel_binding=require"), Ok(true)).await;
    }
}

#[tokio::test]
async fn every_chain_that_libpq_rejects_is_rejected() {
    let fixture = TlsFixture::start().await;
    let expired_spec =
        CertificateSpec { common_name: "expired", signing_options: "-days -1", ..CA };
    fixture.files.create_certificate("expired", expired_spec).await;
    fixture.install_certificate(CertificateSpec { issuer: Some("expired"), ..LEAF }).await;
    fixture.assert_login("sslmode=verify-full sslrootcert=@expired.crt", Err("expired")).await;
    fixture.assert_login("sslmode=prefer sslrootcert=@expired.crt", Ok(false)).await;

    fixture.install_certificate(CertificateSpec { issuer: Some("intermediate"), ..LEAF }).await;
    fixture.assert_login(VERIFY_FULL, Ok(true)).await;
    let intermediate_as_root = "sslmode=verify-ca sslrootcert=@intermediate.crt";
    fixture.assert_login(intermediate_as_root, Err("self-signed root")).await;

    let client_only_spec = CertificateSpec { extensions: "extendedKeyUsage=clientAuth", ..LEAF };
    fixture.install_certificate(client_only_spec).await;
    fixture.assert_login(VERIFY_FULL, Err("purpose")).await;

    fixture.install_certificate(LEAF).await;
    for (revoked_name, expected) in [("intermediate", Ok(true)), ("server", Err("revoked"))] {
        fixture.files.create_crl("root", revoked_name).await;
        fixture.assert_login(&format!("{VERIFY_FULL} sslcrl=@root.crl"), expected).await;
        fixture.assert_login(&format!("{VERIFY_FULL} sslcrldir=@"), expected).await;
    }

    // An Ed25519 signature has no hash function for channel binding. The client must fail, and not
    // tell the server that it lacks support for channel binding.
    let ed25519_spec = CertificateSpec { key_type: "ed25519", ..CertificateSpec::DEFAULT };
    fixture.install_certificate(ed25519_spec).await;
    fixture.assert_login("sslmode=require", Err("no hash function")).await;
    fixture.assert_login("sslmode=require channel_binding=disable", Ok(true)).await;
}

#[tokio::test]
async fn failed_negotiation_does_not_fall_back_to_plaintext() {
    let builder = Postgres::builder().with_setting("ssl_min_protocol_version", "TLSv1.3");
    let postgres = builder.with_tls(&CertificateAuthority::generate()).start().await;
    assert_connection_result(
        &postgres,
        "ssl_max_protocol_version=TLSv1.2",
        Err("protocol version"),
    )
    .await;
}

#[tokio::test]
async fn host_names_match_as_in_libpq() {
    let fixture = TlsFixture::start().await;
    let mismatch = Err("the certificate is for");
    for (common_name, extensions, cases) in [
        ("project:instance", "", &[("project:instance", Ok(true)), ("localhost", mismatch)][..]),
        (
            "localhost",
            "subjectAltName=DNS:*.example.test",
            &[
                ("db.example.test", Ok(true)),
                ("a.db.example.test", mismatch),
                ("localhost", mismatch),
            ],
        ),
        ("127.0.0.1", "subjectAltName=DNS:localhost", &[("127.0.0.1", Ok(true))]),
        ("127.0.0.1", "subjectAltName=IP:::1", &[("127.0.0.1", mismatch), ("0::1", Ok(true))]),
    ] {
        fixture.install_certificate(CertificateSpec { common_name, extensions, ..LEAF }).await;
        for (host, expected) in cases {
            fixture.assert_login(&format!("{VERIFY_FULL} host={host}"), *expected).await;
        }
    }
    fixture.assert_login(&format!("{VERIFY_FULL} host=''"), Err("is to verify")).await;
}

#[tokio::test]
async fn client_keys_are_read_as_in_libpq() {
    let fixture = TlsFixture::start().await;
    let (files, client) = (&fixture.files, fixture.authority.issue_certificate("app"));
    let convert_command = format!("pkey -in {}", client.key.display());
    files
        .run_openssl(&format!("{convert_command} -aes256 -passout pass:phrase -out locked.key"))
        .await;
    files.run_openssl(&format!("{convert_command} -outform DER -out der.key")).await;
    files.create_certificate("foreign", CertificateSpec { common_name: "app", ..LEAF }).await;
    // The server rejects this certificate after the handshake, where libpq has no fallback.
    fixture.assert_login("sslcert=@foreign.crt sslkey=@foreign.key", Err("ssl_ca_file")).await;

    fixture.postgres.set_hba(&["hostssl all all all cert"]).await;
    for (key, expected) in [
        ("@der.key", Ok(true)),
        ("@locked.key sslpassword=phrase", Ok(true)),
        ("@locked.key sslpassword=other", Err("sslpassword")),
        ("@foreign.key", Err("it is not the key of")),
    ] {
        let certificate = client.certificate.display();
        let keywords = format!("sslmode=require sslcert={certificate} sslkey={key}");
        fixture.assert_login(&keywords, expected).await;
    }
}

#[tokio::test]
async fn scram_accepts_a_high_iteration_count_and_a_password_that_needs_saslprep() {
    let fixture = TlsFixture::start().await;
    let alter_sql = "SET scram_iterations = 200000; ALTER ROLE app PASSWORD 'ﬁ\u{a0}x'";
    fixture.postgres.connect_admin().await.run(alter_sql).await;
    fixture.assert_login("password='ﬁ\u{a0}x'", Ok(true)).await;
}
