//! The client's side of a SCRAM-SHA-256 exchange.

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use crate::{
    ChannelBinding, Key, Keys, MAX_ITERATION_COUNT, MECHANISM, MECHANISM_PLUS, ScramError,
    decode_base64, decode_utf8, generate_nonce, parse_attributes,
};

pub struct Client {
    binding: ChannelBinding,
    nonce: String,
}

/// The signature that a server with the password's verifier must send.
pub struct ServerSignature(Key);

impl Client {
    pub fn new(binding: ChannelBinding) -> Client {
        Client { binding, nonce: generate_nonce() }
    }

    pub fn get_mechanism(&self) -> &'static str {
        match self.binding {
            ChannelBinding::ServerEndPoint(_) => MECHANISM_PLUS,
            _ => MECHANISM,
        }
    }

    pub fn format_first_message(&self) -> String {
        self.binding.get_gs2_header().to_owned() + &self.format_bare_message()
    }

    /// Returns the client-final message, and the signature to expect from the server. Blocks during
    /// the key derivation, whose iteration count the server sets in `server_first`.
    pub fn compute_final_message(
        &self,
        password: &str,
        server_first: &[u8],
    ) -> Result<(String, ServerSignature), ScramError> {
        let server_first = decode_utf8(server_first)?;
        let [nonce, salt, iteration_count] = parse_attributes(server_first, ['r', 's', 'i'])?;
        if !nonce.starts_with(&self.nonce) {
            return Err(ScramError::Malformed("nonce"));
        }
        let iteration_count: NonZeroU32 =
            iteration_count.parse().map_err(|_| ScramError::Malformed("iteration count"))?;
        if iteration_count.get() > MAX_ITERATION_COUNT {
            return Err(ScramError::TooManyIterations(iteration_count.get()));
        }
        let keys = Keys::derive(password, &decode_base64(salt)?, iteration_count);
        let binding = BASE64_STANDARD.encode(self.binding.build_attribute());
        let without_proof = format!("c={binding},r={nonce}");
        let auth_message = format!("{},{server_first},{without_proof}", self.format_bare_message());
        let proof = BASE64_STANDARD.encode(keys.compute_client_proof(&auth_message));
        let signature = ServerSignature(keys.compute_server_signature(&auth_message));
        Ok((format!("{without_proof},p={proof}"), signature))
    }

    /// Formats client-first-message-bare. Postgres takes the user name from the startup packet, so
    /// the attribute `n` is empty.
    fn format_bare_message(&self) -> String {
        format!("n=,r={}", self.nonce)
    }
}

impl ServerSignature {
    pub fn verify(&self, server_final: &[u8]) -> Result<(), ScramError> {
        let [signature] = parse_attributes(decode_utf8(server_final)?, ['v'])?;
        let is_equal = bool::from(decode_base64(signature)?.ct_eq(&self.0));
        if is_equal { Ok(()) } else { Err(ScramError::InvalidProof) }
    }
}
