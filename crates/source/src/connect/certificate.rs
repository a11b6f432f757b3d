//! Explains why the server's certificate is invalid, and matches its names by libpq's rules.
//!
//! OpenSSL verifies the chain. Its own name check differs from libpq's, for example in partial
//! wildcards and in an IP address in the Common Name.

use std::net::IpAddr;

use openssl::nid::Nid;
use openssl::x509::{X509Ref, X509VerifyResult};
use outrigger_pg::diagnostic::Diagnostic;

use crate::error::SourceError;

/// Returns a [`SourceError::Tls`] only for a chain that every libpq rejects too. Which algorithms
/// and key sizes are accepted depends on OpenSSL's version, so libpq may connect with TLS where
/// this client cannot.
pub(super) fn explain_verify_result(result: X509VerifyResult) -> SourceError {
    let reason = format!("TLS failed: the server's certificate chain is invalid: {result}");
    // OpenSSL's X509_V_ERR_* codes.
    let remedy = match result.as_raw() {
        // The issuer is unknown, or its signature does not match.
        2 | 7 | 18..=21 => {
            "put the self-signed root of the server's chain into sslrootcert, with any \
             intermediate certificate that the server does not send"
        }
        // A CRL is missing, or outside its validity period.
        3 | 11 | 12 => "provide a current CRL of every CA in the chain, in sslcrl or sslcrldir",
        // A certificate is outside its validity period, or revoked.
        9 | 10 | 23 => "renew that certificate, on the server or in sslrootcert; check the clock",
        _ => {
            let remedy = "replace that certificate, on the server or in sslrootcert";
            return SourceError::new_configuration_error(reason, remedy);
        }
    };
    SourceError::Tls(Diagnostic::new(reason, remedy))
}

pub(super) fn verify_host_name(certificate: &X509Ref, host: &str) -> Result<(), SourceError> {
    let host_address = host.parse::<IpAddr>().ok();
    let (mut names, mut addresses) = (Vec::new(), Vec::new());
    for name in certificate.subject_alt_names().iter().flatten() {
        names.extend(name.dnsname().map(str::to_owned));
        addresses.extend(name.ipaddress().map(parse_address));
    }
    let has_name_of_host_type = match host_address {
        Some(_) => !addresses.is_empty(),
        None => !names.is_empty(),
    };
    if !has_name_of_host_type {
        let common_name = certificate.subject_name().entries_by_nid(Nid::COMMONNAME).next();
        names
            .extend(common_name.map(|name| String::from_utf8_lossy(name.data().as_slice()).into()));
    }
    let is_well_formed =
        !addresses.contains(&None) && !names.iter().any(|name| name.contains('\0'));
    let is_match =
        addresses.contains(&host_address) || names.iter().any(|name| matches_host(name, host));
    if is_well_formed && is_match {
        return Ok(());
    }
    names.extend(addresses.iter().flatten().map(IpAddr::to_string));
    Err(SourceError::new_configuration_error(
        format!("TLS failed: the certificate is for {names:?}, not {host:?}"),
        "set host to one of the certificate's names, with hostaddr if DNS does not resolve it",
    ))
}

fn parse_address(octets: &[u8]) -> Option<IpAddr> {
    let ipv4_address = <[u8; 4]>::try_from(octets).map(IpAddr::from);
    ipv4_address.or(<[u8; 16]>::try_from(octets).map(IpAddr::from)).ok()
}

/// A leading `*.` matches exactly one label.
fn matches_host(pattern: &str, host: &str) -> bool {
    let matches_domain = |domain: &str| {
        host.split_once('.').is_some_and(|(label, host_domain)| {
            !label.is_empty() && !domain.is_empty() && host_domain.eq_ignore_ascii_case(domain)
        })
    };
    pattern.eq_ignore_ascii_case(host) || pattern.strip_prefix("*.").is_some_and(matches_domain)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcard_matches_exactly_one_whole_label() {
        for (pattern, host, expected) in [
            ("DB.example.com", "db.EXAMPLE.com", true),
            ("*.example.com", "db.example.com", true),
            ("*.example.com", "a.db.example.com", false),
            ("*.example.com", ".example.com", false),
            ("*.example.com", "example.com", false),
            ("d*.example.com", "db.example.com", false),
            ("*.", "db.", false),
        ] {
            assert_eq!(matches_host(pattern, host), expected, "{pattern} {host}");
        }
    }
}
