//! A private certificate authority.

use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::temp_directory::TempDirectory;

pub struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDirectory,
}

/// The PEM files of a certificate and its key. They are removed when their authority is dropped.
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl CertificateAuthority {
    pub fn generate() -> CertificateAuthority {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "Testbed authority");
        let issuer =
            CertifiedIssuer::self_signed(params, generate_key()).expect("a root certificate");
        let directory = TempDirectory::new("tls");
        directory.write_file("root.crt", issuer.pem());
        CertificateAuthority { issuer, directory }
    }

    /// Returns the path to pass as `sslrootcert`.
    pub fn get_root_certificate_path(&self) -> PathBuf {
        self.directory.join("root.crt")
    }

    /// Issues a certificate for `name`: a server's host name or address, or a client's role.
    pub fn issue_certificate(&self, name: &str) -> Identity {
        let mut params = CertificateParams::new([name.to_owned()]).expect("a valid name");
        params.distinguished_name.push(DnType::CommonName, name);
        let key = generate_key();
        let certificate =
            params.signed_by(&key, &self.issuer).expect("signing the certificate succeeds");
        Identity {
            certificate: self.directory.write_file(&format!("{name}.crt"), certificate.pem()),
            key: self.directory.write_file(&format!("{name}.key"), key.serialize_pem()),
        }
    }
}

fn generate_key() -> KeyPair {
    KeyPair::generate().expect("key generation succeeds")
}
