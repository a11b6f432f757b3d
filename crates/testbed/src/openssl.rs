//! Creates certificates with the `openssl` program, for the algorithms and defects that
//! [`crate::CertificateAuthority`] cannot produce.

use std::fs;
use std::path::PathBuf;

use crate::process::{create_command, run_command};
use crate::temp_directory::TempDirectory;

/// A directory of files `NAME.crt` and `NAME.key`.
pub struct OpensslFiles(TempDirectory);

/// The parameters of a certificate. The default is a self-signed certificate for `localhost`.
#[derive(Clone, Copy)]
pub struct CertificateSpec<'a> {
    pub common_name: &'a str,
    /// The name of a previously created certificate that signs this one. `None` is self-signed.
    pub issuer: Option<&'a str>,
    /// Lines of an extension file. With none, OpenSSL before 3.2 writes a version 1 certificate.
    pub extensions: &'a str,
    /// The arguments of `-newkey`.
    pub key_type: &'a str,
    /// Further arguments of `openssl x509`, such as `-sha384` or `-days -1`.
    pub signing_options: &'a str,
}

impl CertificateSpec<'_> {
    pub const DEFAULT: CertificateSpec<'static> = CertificateSpec {
        common_name: "localhost",
        issuer: None,
        extensions: "subjectAltName=DNS:localhost",
        key_type: "ec -pkeyopt ec_paramgen_curve:P-256",
        signing_options: "",
    };
}

impl Default for OpensslFiles {
    fn default() -> Self {
        OpensslFiles(TempDirectory::new("openssl"))
    }
}

impl OpensslFiles {
    pub fn get_path(&self, file_name: &str) -> PathBuf {
        self.0.join(file_name)
    }

    pub fn read_file(&self, file_name: &str) -> String {
        fs::read_to_string(self.get_path(file_name)).expect("a file that openssl wrote")
    }

    /// Runs `openssl` in this directory. `arguments` are separated by spaces.
    pub async fn run_openssl(&self, arguments: &str) -> String {
        let mut openssl = create_command("openssl");
        openssl.args(arguments.split_whitespace()).current_dir(self.0.get_path());
        run_command(openssl).await.expect_success()
    }

    pub async fn create_certificate(&self, name: &str, spec: CertificateSpec<'_>) {
        let CertificateSpec { common_name, issuer, extensions, key_type, signing_options } = spec;
        self.run_openssl(&format!(
            "req -new -nodes -newkey {key_type} -subj /CN={common_name} -keyout {name}.key \
             -out {name}.csr"
        ))
        .await;
        let mut options = match issuer {
            Some(issuer) => format!("-CA {issuer}.crt -CAkey {issuer}.key"),
            None => format!("-signkey {name}.key"),
        };
        if !extensions.is_empty() {
            self.0.write_file("extensions", extensions);
            options += " -extfile extensions";
        }
        self.run_openssl(&format!(
            "x509 -req -in {name}.csr -out {name}.crt {options} {signing_options}"
        ))
        .await;
    }

    /// Writes `ISSUER.crl`, which revokes the certificate `revoked_name`, and a copy named by its
    /// hash for `sslcrldir`.
    pub async fn create_crl(&self, issuer: &str, revoked_name: &str) {
        self.0.write_file("index", "");
        self.0.write_file("ca.cnf", "[ca]\ndefault_ca=ca\ndatabase=index\ndefault_md=sha256\n");
        let ca = format!("ca -config ca.cnf -cert {issuer}.crt -keyfile {issuer}.key");
        self.run_openssl(&format!("{ca} -revoke {revoked_name}.crt")).await;
        self.run_openssl(&format!("{ca} -gencrl -crldays 2 -out {issuer}.crl")).await;
        let hash = self.run_openssl(&format!("crl -noout -hash -in {issuer}.crl")).await;
        self.0.write_file(&format!("{}.r0", hash.trim()), self.read_file(&format!("{issuer}.crl")));
    }
}
