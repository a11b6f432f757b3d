//! TLS as libpq's `ssl*` keywords describe it, through OpenSSL, which libpq uses too. The files are
//! read for each connection.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::pin::Pin;

use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{
    self, Ssl, SslContext, SslContextBuilder, SslFiletype, SslMethod, SslOptions, SslVerifyMode,
    SslVersion,
};
use openssl::x509::store::X509Lookup;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509VerifyResult};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

use super::certificate::{explain_verify_result, verify_host_name};
use super::keywords::{KeywordValues, build_file_error, build_invalid_keyword_error};
use crate::error::{SourceError, describe_openssl_error};

const SYSTEM_ROOTS: &str = "system";
/// The ALPN protocol list: one name, after its length.
const ALPN_PROTOCOLS: &[u8] = b"\x0apostgresql";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub(super) struct TlsSettings {
    pub mode: SslMode,
    /// Begin the handshake without an SSLRequest, as 17 and later allow.
    pub is_direct: bool,
    is_sni_enabled: bool,
    min_version: SslVersion,
    max_version: Option<SslVersion>,
    root_certificate_file: Option<PathBuf>,
    crl_file: Option<PathBuf>,
    crl_directory: Option<String>,
    certificate_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    key_password: String,
}

impl TlsSettings {
    pub fn new(values: &KeywordValues) -> Result<Self, SourceError> {
        let mode = parse_ssl_mode(values)?;
        let is_direct =
            values.parse_choice("sslnegotiation", &[("postgres", false), ("direct", true)])?;
        if is_direct == Some(true) && mode < SslMode::Require {
            return Err(build_invalid_keyword_error(
                "sslmode",
                "require or stricter under sslnegotiation=direct",
            ));
        }
        let can_send_certificate =
            values.parse_choice("sslcertmode", &[("allow", true), ("disable", false)])?;
        let (min_version, max_version) = parse_versions(values)?;
        Ok(TlsSettings {
            mode,
            is_direct: is_direct.unwrap_or(false),
            is_sni_enabled: values.parse_number("sslsni")? != Some(0),
            min_version,
            max_version,
            root_certificate_file: values.get_file_path("sslrootcert"),
            crl_file: values.get_file_path("sslcrl"),
            crl_directory: values.get_text("sslcrldir").map(str::to_owned),
            certificate_file: values
                .get_file_path("sslcert")
                .filter(|_| can_send_certificate != Some(false)),
            key_file: values.get_file_path("sslkey"),
            key_password: values.get_text("sslpassword").unwrap_or_default().to_owned(),
        })
    }

    /// Returns the stream and the server's certificate. Only after a [`SourceError::Tls`] may
    /// `sslmode=prefer` continue in plaintext.
    pub async fn connect(
        &self,
        socket: TcpStream,
        host: &str,
    ) -> Result<(SslStream<TcpStream>, X509), SourceError> {
        let context = self.build_context()?;
        let mut ssl = Ssl::new(&context)?;
        let is_address = host.contains(':') || host.chars().all(|c| c.is_ascii_digit() || c == '.');
        if self.is_sni_enabled && !is_address {
            ssl.set_hostname(host)?;
        }
        let mut stream = SslStream::new(ssl, socket)?;
        if let Err(error) = Pin::new(&mut stream).connect().await {
            return Err(self.explain_handshake_error(error, stream.ssl().verify_result()));
        }
        if self.is_direct && stream.ssl().selected_alpn_protocol() != Some(&ALPN_PROTOCOLS[1..]) {
            return Err(SourceError::new_configuration_error(
                "TLS failed: under sslnegotiation=direct, the server did not negotiate ALPN",
                "remove sslnegotiation, or connect directly to Postgres 17 or later",
            ));
        }
        let certificate = stream.ssl().peer_certificate();
        let certificate =
            certificate.ok_or_else(|| SourceError::new_protocol_error("no certificate"))?;
        if self.mode == SslMode::VerifyFull {
            verify_host_name(&certificate, host)?;
        }
        Ok((stream, certificate))
    }

    fn build_context(&self) -> Result<SslContext, SourceError> {
        let mut context = SslContext::builder(SslMethod::tls_client())?;
        context.set_min_proto_version(Some(self.min_version))?;
        context.set_max_proto_version(self.max_version)?;
        context.set_options(SslOptions::NO_COMPRESSION);
        context.set_alpn_protos(ALPN_PROTOCOLS)?;
        // `AsyncWrite` allows short writes, and a retry from another buffer address.
        context.set_mode(
            ssl::SslMode::ENABLE_PARTIAL_WRITE | ssl::SslMode::ACCEPT_MOVING_WRITE_BUFFER,
        );
        // The walsender sends a record for each message, which would otherwise take two reads.
        context.set_read_ahead(true);
        self.load_roots(&mut context)?;
        self.load_client_certificate(&mut context)?;
        Ok(context.build())
    }

    fn load_roots(&self, context: &mut SslContextBuilder) -> Result<(), SourceError> {
        match &self.root_certificate_file {
            Some(path) if path == Path::new(SYSTEM_ROOTS) => context.set_default_verify_paths()?,
            Some(path) => load_file(path, |path| context.set_ca_file(path))?,
            None if self.mode < SslMode::VerifyCa => return Ok(()),
            None => {
                return Err(SourceError::new_configuration_error(
                    "sslmode asks to verify the server, and there is no root certificate",
                    "set sslrootcert to the CA's file, or to `system` for a public CA",
                ));
            }
        }
        context.set_verify(SslVerifyMode::PEER);
        let store = context.cert_store_mut();
        if let Some(path) = &self.crl_file {
            let lookup = store.add_lookup(X509Lookup::file())?;
            load_file(path, |path| lookup.load_crl_file(path, SslFiletype::PEM))?;
        }
        if let Some(directory) = &self.crl_directory {
            fs::read_dir(directory)
                .map_err(|error| build_file_error(Path::new(directory), error))?;
            store.add_lookup(X509Lookup::hash_dir())?.add_dir(directory, SslFiletype::PEM)?;
        }
        if self.crl_file.is_some() || self.crl_directory.is_some() {
            store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
        }
        Ok(())
    }

    fn load_client_certificate(&self, context: &mut SslContextBuilder) -> Result<(), SourceError> {
        let Some(certificate) = &self.certificate_file else { return Ok(()) };
        load_file(certificate, |path| context.set_certificate_chain_file(path))?;
        let path = self
            .key_file
            .as_ref()
            .ok_or_else(|| build_invalid_keyword_error("sslkey", "the key of sslcert"))?;
        let key = self.read_private_key(path)?;
        (context.set_private_key(&key).and_then(|()| context.check_private_key())).map_err(|_| {
            build_file_error(path, format!("it is not the key of {}", certificate.display()))
        })
    }

    fn read_private_key(&self, path: &Path) -> Result<PKey<Private>, SourceError> {
        let metadata = path.metadata().map_err(|error| build_file_error(path, error))?;
        if !metadata.is_file() {
            return Err(build_file_error(path, "it is not a regular file"));
        }
        let forbidden_mode_bits = if metadata.uid() == 0 { 0o037 } else { 0o077 };
        if metadata.mode() & forbidden_mode_bits != 0 {
            return Err(build_file_error(path, "others can read it; run chmod 600 on it"));
        }
        let contents = fs::read(path).map_err(|error| build_file_error(path, error))?;
        // With a password, even an empty one, OpenSSL does not prompt on the terminal.
        PKey::private_key_from_pem_passphrase(&contents, self.key_password.as_bytes())
            .or_else(|_| PKey::private_key_from_der(&contents))
            .map_err(|_| {
                build_file_error(
                    path,
                    "it holds no PEM or DER key, or sslpassword does not decrypt it",
                )
            })
    }

    fn explain_handshake_error(&self, error: ssl::Error, result: X509VerifyResult) -> SourceError {
        if self.root_certificate_file.is_some() && result != X509VerifyResult::OK {
            return explain_verify_result(result);
        }
        let Some(cause) = error.ssl_error().and_then(describe_openssl_error) else {
            return error.into_io_error().map_or(SourceError::Closed, SourceError::Network);
        };
        SourceError::new_configuration_error(
            format!("TLS failed: {cause}"),
            "make the server's TLS versions, ciphers and ssl_ca_file compatible with the ssl \
             keywords of `source` and this machine's OpenSSL; or set sslmode=disable",
        )
    }
}

/// Passes `path` to OpenSSL, and names it in any error.
fn load_file<T>(
    path: &Path,
    load: impl FnOnce(&str) -> Result<T, ErrorStack>,
) -> Result<T, SourceError> {
    fs::metadata(path).map_err(|error| build_file_error(path, error))?;
    let name = path.to_str().ok_or_else(|| build_file_error(path, "its name is not UTF-8"))?;
    load(name)
        .map_err(|error| build_file_error(path, describe_openssl_error(&error).unwrap_or_default()))
}

fn parse_ssl_mode(values: &KeywordValues) -> Result<SslMode, SourceError> {
    let modes = [
        ("disable", SslMode::Disable),
        ("allow", SslMode::Allow),
        ("prefer", SslMode::Prefer),
        ("require", SslMode::Require),
        ("verify-ca", SslMode::VerifyCa),
        ("verify-full", SslMode::VerifyFull),
    ];
    let uses_system_roots = values.get_text("sslrootcert") == Some(SYSTEM_ROOTS);
    match values.parse_choice("sslmode", &modes)? {
        // Anyone can get a certificate from a public CA, so only the name proves anything.
        None | Some(SslMode::VerifyFull) if uses_system_roots => Ok(SslMode::VerifyFull),
        Some(_) if uses_system_roots => {
            Err(build_invalid_keyword_error("sslmode", "verify-full under sslrootcert=system"))
        }
        mode => Ok(mode.unwrap_or(SslMode::Prefer)),
    }
}

/// Returns the minimum and the maximum version. An empty value is the default.
fn parse_versions(values: &KeywordValues) -> Result<(SslVersion, Option<SslVersion>), SourceError> {
    const VERSIONS: [SslVersion; 4] =
        [SslVersion::TLS1, SslVersion::TLS1_1, SslVersion::TLS1_2, SslVersion::TLS1_3];
    let indexes = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let parse_index = |keyword, choices: &[(&str, usize)]| match values.get_text(keyword) {
        Some(_) => values.parse_choice(keyword, choices),
        None => Ok(None),
    };
    let min_index = parse_index("ssl_min_protocol_version", &indexes)?.unwrap_or(2);
    let max_index = parse_index("ssl_max_protocol_version", &indexes[min_index..])?;
    Ok((VERSIONS[min_index], max_index.map(|index| VERSIONS[index])))
}
