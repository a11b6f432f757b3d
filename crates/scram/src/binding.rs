//! Channel binding of the type `tls-server-end-point` (RFC 5929).

use der::asn1::{AnyRef, ObjectIdentifier};
use der::{Decode, Tag, TagNumber, Tagged};
use openssl::asn1::Asn1Object;
use openssl::hash::{MessageDigest, hash};
use openssl::nid::Nid;

/// What the client states about channel binding.
#[derive(Debug)]
pub enum ChannelBinding {
    /// The connection has no TLS, or binding is disabled.
    Unsupported,
    /// The client supports binding, but the server did not offer it. A server that did offer it
    /// rejects this value as a downgrade.
    NotOffered,
    /// The result of [`hash_certificate`] for the server's certificate.
    ServerEndPoint(Vec<u8>),
}

impl ChannelBinding {
    pub(crate) fn get_gs2_header(&self) -> &'static str {
        match self {
            ChannelBinding::Unsupported => "n,,",
            ChannelBinding::NotOffered => "y,,",
            ChannelBinding::ServerEndPoint(_) => "p=tls-server-end-point,,",
        }
    }

    /// Returns the decoded value of the attribute `c`.
    pub(crate) fn build_attribute(&self) -> Vec<u8> {
        let header = self.get_gs2_header().as_bytes();
        match self {
            ChannelBinding::ServerEndPoint(certificate_hash) => [header, certificate_hash].concat(),
            _ => header.to_vec(),
        }
    }
}

/// Hashes a DER certificate with the hash function of its signature, or with SHA-256 in place of
/// MD5 and SHA-1. Returns `None` if the signature has no hash function, as with Ed25519.
pub fn hash_certificate(certificate: &[u8]) -> Option<Vec<u8>> {
    let digest = match find_signature_digest(certificate)? {
        Nid::MD5 | Nid::SHA1 => MessageDigest::sha256(),
        digest => MessageDigest::from_nid(digest)?,
    };
    Some(hash(digest, certificate).ok()?.to_vec())
}

/// ```text
/// Certificate         = SEQUENCE { tbsCertificate, AlgorithmIdentifier, signature }
/// AlgorithmIdentifier = SEQUENCE { OID, parameters }
/// RSA-PSS parameters  = SEQUENCE { [0] AlgorithmIdentifier DEFAULT sha1, ... }
/// ```
fn find_signature_digest(certificate: &[u8]) -> Option<Nid> {
    const HASH_ALGORITHM: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(0) };
    let fields = Vec::<AnyRef<'_>>::from_der(certificate).ok()?;
    let (algorithm, parameters) = parse_algorithm(*fields.get(1)?)?;
    if algorithm != Nid::RSASSAPSS {
        return Some(algorithm.signature_algorithms()?.digest);
    }
    let parameters: Vec<AnyRef<'_>> = parameters?.decode_as().ok()?;
    match parameters.iter().find(|parameter| parameter.tag() == HASH_ALGORITHM) {
        Some(parameter) => Some(parse_algorithm(AnyRef::from_der(parameter.value()).ok()?)?.0),
        None => Some(Nid::SHA1),
    }
}

fn parse_algorithm(identifier: AnyRef<'_>) -> Option<(Nid, Option<AnyRef<'_>>)> {
    let fields: Vec<AnyRef<'_>> = identifier.decode_as().ok()?;
    let oid: ObjectIdentifier = fields.first()?.decode_as().ok()?;
    Some((Asn1Object::from_str(&oid.to_string()).ok()?.nid(), fields.get(1).copied()))
}
