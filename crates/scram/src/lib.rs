//! Both sides of SCRAM-SHA-256 (RFC 5802 and 7677) as Postgres uses it. There is no I/O here.
//!
//! ```text
//! client-first = gs2-header n=user,r=client-nonce       gs2-header = (n | y | p=type),,
//! server-first = r=nonce,s=salt,i=iteration-count       nonce = client-nonce server-nonce
//! client-final = c=base64(gs2-header certificate-hash),r=nonce,p=proof
//! server-final = v=signature
//! ```
//!
//! The SCRAM libraries for Postgres limit the iteration count below what servers use, and hash the
//! certificate differently from libpq under some signature algorithms.

mod binding;
mod client;
mod server;

use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::{digest, hmac, pbkdf2};

pub use self::binding::{ChannelBinding, hash_certificate};
pub use self::client::{Client, ServerSignature};
pub use self::server::{ServerExchange, Verifier};

pub const MECHANISM: &str = "SCRAM-SHA-256";
/// The mechanism with channel binding.
pub const MECHANISM_PLUS: &str = "SCRAM-SHA-256-PLUS";

/// Postgres has no limit, but a key derivation cannot be cancelled. This count takes seconds.
pub const MAX_ITERATION_COUNT: u32 = 10_000_000;

const KEY_BYTES: usize = 32;
type Key = [u8; KEY_BYTES];

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScramError {
    #[error("a SCRAM message has a missing or invalid {0}")]
    Malformed(&'static str),
    #[error("SCRAM channel binding does not match the connection")]
    BindingMismatch,
    #[error("the SCRAM iteration count {0} exceeds the limit of {MAX_ITERATION_COUNT}")]
    TooManyIterations(u32),
    #[error("the SCRAM proof does not match the password")]
    InvalidProof,
}

/// The keys that RFC 5802 derives from a password.
struct Keys {
    client_key: Key,
    stored_key: digest::Digest,
    server_key: Key,
}

impl Keys {
    fn derive(password: &str, salt: &[u8], iteration_count: NonZeroU32) -> Keys {
        // Like Postgres, use the password unchanged if SASLprep rejects it.
        let password = stringprep::saslprep(password).unwrap_or(password.into());
        let (algorithm, mut salted_password) = (pbkdf2::PBKDF2_HMAC_SHA256, Key::default());
        pbkdf2::derive(algorithm, iteration_count, salt, password.as_bytes(), &mut salted_password);
        let client_key = compute_hmac(&salted_password, "Client Key");
        Keys {
            client_key,
            stored_key: digest::digest(&digest::SHA256, &client_key),
            server_key: compute_hmac(&salted_password, "Server Key"),
        }
    }

    fn compute_client_proof(&self, auth_message: &str) -> Key {
        let signature = compute_hmac(self.stored_key.as_ref(), auth_message);
        std::array::from_fn(|index| self.client_key[index] ^ signature[index])
    }

    fn compute_server_signature(&self, auth_message: &str) -> Key {
        compute_hmac(&self.server_key, auth_message)
    }
}

fn compute_hmac(key: &[u8], message: &str) -> Key {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message.as_bytes());
    std::array::from_fn(|index| tag.as_ref()[index])
}

fn generate_nonce() -> String {
    BASE64_STANDARD.encode(rand::random::<[u8; 18]>())
}

fn decode_utf8(message: &[u8]) -> Result<&str, ScramError> {
    str::from_utf8(message).map_err(|_| ScramError::Malformed("encoding"))
}

fn decode_base64(value: &str) -> Result<Vec<u8>, ScramError> {
    BASE64_STANDARD.decode(value).map_err(|_| ScramError::Malformed("base64 value"))
}

/// Returns the values of the first attributes of `message`, which must have `names` in this order.
/// Further attributes are optional extensions.
fn parse_attributes<const N: usize>(
    message: &str,
    names: [char; N],
) -> Result<[&str; N], ScramError> {
    let (mut attributes, mut values) = (message.split(','), [""; N]);
    for (value, name) in values.iter_mut().zip(names) {
        *value = (attributes.next())
            .and_then(|attribute| attribute.strip_prefix(name)?.strip_prefix('='))
            .ok_or(ScramError::Malformed("attribute"))?;
    }
    Ok(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs one exchange against a server whose password is `secret`.
    fn run_exchange(
        password: &str,
        binding: ChannelBinding,
        server_hash: Option<&[u8]>,
    ) -> Result<(), ScramError> {
        let (verifier, client) = (Verifier::new("secret"), Client::new(binding));
        let client_first = client.format_first_message();
        let exchange = verifier.start_exchange(
            client.get_mechanism(),
            client_first.as_bytes(),
            server_hash,
        )?;
        let (client_final, signature) =
            client.compute_final_message(password, exchange.server_first.as_bytes())?;
        signature.verify(exchange.verify_proof(client_final.as_bytes())?.as_bytes())
    }

    #[test]
    fn exchange_requires_the_password_and_the_same_certificate() {
        use ChannelBinding::*;
        let (hash, mismatch) = (Some(&b"hash"[..]), Err(ScramError::BindingMismatch));
        for (password, binding, server_hash, expected) in [
            ("secret", Unsupported, None, &Ok(())),
            ("secret", Unsupported, hash, &Ok(())),
            ("secret", NotOffered, None, &Ok(())),
            ("sec\u{ad}ret", ServerEndPoint(b"hash".into()), hash, &Ok(())),
            ("wrong", Unsupported, None, &Err(ScramError::InvalidProof)),
            ("secret", NotOffered, hash, &mismatch),
            ("secret", ServerEndPoint(b"other".into()), hash, &mismatch),
            ("secret", ServerEndPoint(b"hash".into()), None, &mismatch),
        ] {
            let case = format!("{password} {binding:?} {server_hash:?}");
            assert_eq!(&run_exchange(password, binding, server_hash), expected, "{case}");
        }
    }

    #[test]
    fn modified_or_truncated_final_messages_are_rejected() {
        let (verifier, client) =
            (Verifier::new("secret"), Client::new(ChannelBinding::Unsupported));
        let client_first = client.format_first_message();
        let exchange = verifier.start_exchange(MECHANISM, client_first.as_bytes(), None).unwrap();
        let (client_final, signature) =
            client.compute_final_message("secret", exchange.server_first.as_bytes()).unwrap();
        let server_final = exchange.verify_proof(client_final.as_bytes()).unwrap();
        let list_corruptions = |message: &str| {
            let corrupt_at = |index: usize| {
                let mut modified_message = message.as_bytes().to_vec();
                modified_message[index] ^= 1;
                [modified_message, message.as_bytes()[..index].to_vec()]
            };
            (0..message.len()).flat_map(corrupt_at).collect::<Vec<_>>()
        };
        assert!(
            list_corruptions(&client_final).iter().all(|it| exchange.verify_proof(it).is_err())
        );
        assert!(list_corruptions(&server_final).iter().all(|it| signature.verify(it).is_err()));
    }

    #[test]
    fn client_rejects_a_foreign_nonce_and_an_excessive_iteration_count() {
        let client = Client::new(ChannelBinding::Unsupported);
        let nonce = client.format_first_message().replace("n,,n=,r=", "");
        for (server_first, expected) in [
            ("r=other,s=AAAA,i=4096".to_owned(), ScramError::Malformed("nonce")),
            (format!("r={nonce}x,s=AAAA,i=0"), ScramError::Malformed("iteration count")),
            (format!("r={nonce}x,s=AAAA,i=10000001"), ScramError::TooManyIterations(10_000_001)),
        ] {
            let result = client.compute_final_message("secret", server_first.as_bytes());
            assert_eq!(result.err(), Some(expected));
        }
    }
}
