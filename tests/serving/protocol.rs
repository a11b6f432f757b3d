//! The start-up, the login and rare messages of the protocol, compared with Postgres.

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::raw_client::{RawClient, encode_message, encode_query};
use super::*;

const SSL_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x2f";
const GSS_REQUEST: &[u8] = b"\0\0\0\x08\x04\xd2\x16\x30";
const STARTUP: &[u8] = b"\0\0\0\x12\0\x03\0\0user\0app\0\0";

#[tokio::test]
async fn rare_messages_get_the_same_replies_as_from_postgres() {
    let fixture = start_items_fixture(10, &[]).await;
    let parse = |sql: &str| encode_message(b'P', format!("\0{sql}\0\0\0").as_bytes());
    let (bind, execute) = (|| encode_message(b'B', &[0; 8]), || encode_message(b'E', &[0; 5]));
    let (sync, lookup) = (|| encode_message(b'S', b""), || encode_query(SHELF_LOOKUP));
    let copy_messages = || {
        [encode_message(b'd', b"1\n"), encode_message(b'c', b""), encode_message(b'f', b"x\0")]
            .concat()
    };
    let function_call = || encode_message(b'F', &[0; 10]);
    let invalid_format = encode_message(b'B', b"\0\0\0\x01\0\x02\0\x01\0\0\0\x011\0\0");
    for (label, ready_count, messages) in [
        ("COPY messages", 1, vec![copy_messages(), lookup()]),
        (
            "skipped messages",
            2,
            vec![parse("invalid"), copy_messages(), function_call(), sync(), lookup()],
        ),
        ("FunctionCall", 2, vec![function_call(), lookup()]),
        ("unnamed statement", 3, vec![parse(SHELF_LOOKUP), sync(), lookup(), bind(), sync()]),
        (
            "unnamed portal",
            3,
            vec![encode_query("BEGIN"), parse(SHELF_LOOKUP), bind(), lookup(), execute(), sync()],
        ),
        ("empty portal", 1, vec![parse(""), bind(), execute(), execute(), sync()]),
        (
            "format code",
            1,
            vec![parse("SELECT id FROM items WHERE id = $1"), invalid_format, sync()],
        ),
    ] {
        let exchange_messages = async |mut client: RawClient| {
            client.send(&messages.concat()).await;
            let mut replies = String::new();
            for _ in 0..ready_count {
                replies += &client.read_reply_tags().await;
            }
            replies
        };
        let expected = exchange_messages(
            RawClient::log_in(fixture.postgres.get_port(), Postgres::PASSWORD).await,
        )
        .await;
        // Postgres finds no function with the OID 0, and we support none.
        let expected = expected.replace("42883", "0A000");
        assert_eq!(
            exchange_messages(RawClient::connect_to_follower(&fixture).await).await,
            expected,
            "{label}"
        );
    }
}

/// Sends each packet, and returns the first byte of each reply, or `-` once the socket is closed.
async fn send_packets(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    packets: &[&[u8]],
) -> String {
    let mut replies = String::new();
    for packet in packets {
        let reply = async { stream.write_all(packet).await.and(stream.read_u8().await) };
        replies.push(reply.await.map_or('-', char::from));
    }
    replies
}

#[tokio::test]
async fn encryption_is_negotiated_as_by_postgres() {
    let authority = CertificateAuthority::generate();
    let mut fixture = FollowerFixture::prepare(
        Postgres::builder().with_version(Version::V18).with_tls(&authority).start().await,
        TABLE,
        INDEX,
    )
    .await;
    let identity = authority.issue_certificate("localhost");
    fixture
        .outrigger
        .set_option("tls_cert", identity.certificate)
        .set_option("tls_key", identity.key);
    fixture.outrigger.start_and_wait_until_ready().await;

    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_file(authority.get_root_certificate_path()).unwrap())
        .unwrap();
    #[expect(deprecated, reason = "it lacks only post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let builder = rustls::ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    for (is_direct, has_alpn, packets, expected) in [
        (true, true, &[STARTUP][..], "R"),
        (true, false, &[STARTUP], "-"),
        (true, true, &[SSL_REQUEST, STARTUP], "NR"),
        (false, false, &[STARTUP], "R"),
        (false, true, &[SSL_REQUEST], "E"),
        (false, true, &[GSS_REQUEST], "E"),
    ] {
        config.alpn_protocols = Vec::from_iter(has_alpn.then(|| b"postgresql".to_vec()));
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config.clone()));
        for port in [fixture.postgres.get_port(), fixture.outrigger.get_port()] {
            let mut socket = RawClient::connect(port).await.0;
            if !is_direct {
                assert_eq!(send_packets(&mut socket, &[SSL_REQUEST]).await, "S");
            }
            let stream = connector.connect("localhost".try_into().unwrap(), socket).await.unwrap();
            assert_eq!(send_packets(stream, packets).await, expected, "{port}: {packets:?}");
        }
    }
}

#[tokio::test]
async fn libpq_logs_in_under_every_signature_algorithm() {
    let mut fixture = FollowerFixture::prepare(Postgres::start().await, TABLE, INDEX).await;
    let files = OpensslFiles::default();
    let ecdsa = CertificateSpec::DEFAULT;
    let rsa = CertificateSpec { key_type: "rsa:2048", ..ecdsa };
    for (spec, channel_binding) in [
        (
            CertificateSpec { signing_options: "-sha512 -sigopt rsa_padding_mode:pss", ..rsa },
            "require",
        ),
        (
            CertificateSpec { signing_options: "-sha1 -sigopt rsa_padding_mode:pss", ..rsa },
            "require",
        ),
        (CertificateSpec { signing_options: "-sha224", ..ecdsa }, "require"),
        (CertificateSpec { extensions: "", ..ecdsa }, "require"),
        (CertificateSpec { key_type: "ed25519", ..ecdsa }, "prefer"),
    ] {
        files.create_certificate("server", spec).await;
        fixture.outrigger.set_option("tls_cert", files.get_path("server.crt"));
        fixture
            .outrigger
            .set_option("tls_key", files.get_path("server.key"))
            .start_and_wait_until_ready()
            .await;
        let mut psql = fixture.postgres.build_command("psql");
        let url = format!(
            "{}?sslmode=require&channel_binding={channel_binding}",
            fixture.outrigger.get_url()
        );
        psql.args(["-XAtc", "SELECT count(*) FROM t WHERE v = 'a'", &url]);
        assert_eq!(run_command(psql).await.expect_success(), "0\n");
        fixture.outrigger.terminate().await;
    }
}
