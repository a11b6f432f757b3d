//! The server's side of a SCRAM-SHA-256 exchange.

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use crate::{
    ChannelBinding, Keys, MECHANISM, MECHANISM_PLUS, ScramError, decode_base64, decode_utf8,
    generate_nonce, parse_attributes,
};

/// The default of Postgres's `scram_iterations`.
const ITERATION_COUNT: NonZeroU32 = NonZeroU32::new(4096).unwrap();

/// The keys derived from one password with a random salt.
pub struct Verifier {
    salt: [u8; 16],
    keys: Keys,
}

/// An exchange that waits for the client's proof.
pub struct ServerExchange<'a> {
    pub server_first: String,
    keys: &'a Keys,
    binding: ChannelBinding,
    client_first_bare: &'a str,
    nonce: String,
}

impl Verifier {
    pub fn new(password: &str) -> Verifier {
        let salt: [u8; 16] = rand::random();
        Verifier { salt, keys: Keys::derive(password, &salt, ITERATION_COUNT) }
    }

    /// `certificate_hash` is `Some` if [`MECHANISM_PLUS`] was offered on this connection.
    pub fn start_exchange<'a>(
        &'a self,
        mechanism: &str,
        client_first: &'a [u8],
        certificate_hash: Option<&[u8]>,
    ) -> Result<ServerExchange<'a>, ScramError> {
        let client_first = decode_utf8(client_first)?;
        let binding = match (mechanism, certificate_hash) {
            (MECHANISM_PLUS, Some(hash)) => ChannelBinding::ServerEndPoint(hash.to_vec()),
            (MECHANISM_PLUS, None) => return Err(ScramError::BindingMismatch),
            (MECHANISM, None) if client_first.starts_with('y') => ChannelBinding::NotOffered,
            (MECHANISM, _) => ChannelBinding::Unsupported,
            _ => return Err(ScramError::Malformed("mechanism")),
        };
        // This also rejects the GS2 flag `y` (the client believes that the server lacks channel
        // binding) if binding was offered, which indicates a downgrade attack.
        let client_first_bare = (client_first.strip_prefix(binding.get_gs2_header()))
            .ok_or(ScramError::BindingMismatch)?;
        let [_user, client_nonce] = parse_attributes(client_first_bare, ['n', 'r'])?;
        if !client_nonce.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ScramError::Malformed("nonce"));
        }
        let nonce = client_nonce.to_owned() + &generate_nonce();
        let salt = BASE64_STANDARD.encode(self.salt);
        let server_first = format!("r={nonce},s={salt},i={ITERATION_COUNT}");
        Ok(ServerExchange { server_first, keys: &self.keys, binding, client_first_bare, nonce })
    }
}

impl ServerExchange<'_> {
    /// Returns the server's final message if `client_final` proves the password.
    pub fn verify_proof(&self, client_final: &[u8]) -> Result<String, ScramError> {
        let (without_proof, proof) =
            decode_utf8(client_final)?.rsplit_once(",p=").ok_or(ScramError::Malformed("proof"))?;
        let [binding, nonce] = parse_attributes(without_proof, ['c', 'r'])?;
        if decode_base64(binding)? != self.binding.build_attribute() {
            return Err(ScramError::BindingMismatch);
        }
        if nonce != self.nonce {
            return Err(ScramError::Malformed("nonce"));
        }
        let auth_message = [self.client_first_bare, &self.server_first, without_proof].join(",");
        let expected_proof = self.keys.compute_client_proof(&auth_message);
        if !bool::from(decode_base64(proof)?.ct_eq(&expected_proof)) {
            return Err(ScramError::InvalidProof);
        }
        let signature = self.keys.compute_server_signature(&auth_message);
        Ok(format!("v={}", BASE64_STANDARD.encode(signature)))
    }
}
