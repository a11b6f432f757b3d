//! The certificate that both listeners present.

use std::io;
use std::path::Path;
use std::sync::Arc;

use openssl::x509::X509;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::bind_error::BindError;
use crate::options::TlsFiles;
use crate::socket::Socket;

/// Limits the unsent ciphertext to one TLS record. The default of rustls is four records.
const MAX_SEND_BUFFER_BYTES: usize = 16 << 10;

pub struct Tls {
    pub postgres_acceptor: TlsAcceptor,
    pub http_acceptor: TlsAcceptor,
    /// For SCRAM channel binding. `None` if the certificate's signature has no hash function.
    pub certificate_hash: Option<Vec<u8>>,
}

impl Tls {
    pub fn load_files(files: &TlsFiles) -> Result<Tls, BindError> {
        let cert_pem = std::fs::read(&files.cert).map_err(map_tls_error(&files.cert))?;
        let chain = CertificateDer::pem_slice_iter(&cert_pem).collect::<Result<Vec<_>, _>>();
        let chain = chain.map_err(map_tls_error(&files.cert))?;
        let leaf = chain.first().ok_or("it holds no PEM certificate");
        let leaf = leaf.map_err(map_tls_error(&files.cert))?;
        let certificate_hash = outrigger_scram::hash_certificate(leaf);
        // OpenSSL parses it, since rustls rejects the version 1 certificates that Postgres accepts.
        let public_key = X509::from_der(leaf)
            .and_then(|certificate| certificate.public_key()?.public_key_to_der());
        let public_key = public_key.map_err(map_tls_error(&files.cert))?;
        let key = PrivateKeyDer::from_pem_file(&files.key).map_err(map_tls_error(&files.key))?;
        #[expect(deprecated, reason = "it lacks only post-quantum key exchange")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let key = provider.key_provider.load_private_key(key).map_err(map_tls_error(&files.key))?;
        if key.public_key().is_some_and(|actual| *actual != *public_key) {
            return Err(map_tls_error(&files.key)(format!(
                "it is not the key of {}",
                files.cert.display()
            )));
        }
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(map_tls_error(&files.key))?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key))));
        let build_acceptor = |alpn_protocol: &str| {
            let mut config = config.clone();
            config.alpn_protocols = vec![alpn_protocol.into()];
            TlsAcceptor::from(Arc::new(config))
        };
        let (postgres_acceptor, http_acceptor) =
            (build_acceptor("postgresql"), build_acceptor("http/1.1"));
        Ok(Tls { postgres_acceptor, http_acceptor, certificate_hash })
    }
}

pub async fn accept_tls(
    acceptor: &TlsAcceptor,
    socket: Socket,
) -> io::Result<Box<TlsStream<Socket>>> {
    let handshake = acceptor.accept_with(socket, |connection| {
        connection.set_buffer_limit(Some(MAX_SEND_BUFFER_BYTES));
    });
    handshake.await.map(Box::new)
}

fn map_tls_error<E: ToString>(path: &Path) -> impl FnOnce(E) -> BindError {
    |cause| BindError::Tls { path: path.to_owned(), cause: cause.to_string() }
}
