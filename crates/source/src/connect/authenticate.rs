//! Responds to the server's authentication requests, within `channel_binding` and `require_auth`.

use bytes::Bytes;
use openssl::x509::X509Ref;
use outrigger_pg::cursor::Cursor;
use outrigger_scram::{self as scram, MECHANISM, MECHANISM_PLUS, ScramError};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::message::frontend;

use super::auth_settings::ChannelBinding;
use super::settings::{ConnectionSettings, Host};
use crate::error::SourceError;
use crate::wire::WireConnection;

const AUTHENTICATION_OK: u32 = 0;
const CLEARTEXT: u32 = 3;
const MD5: u32 = 5;
const SASL: u32 = 10;
const SASL_CONTINUE: u32 = 11;
const SASL_FINAL: u32 = 12;

pub(super) struct Authenticator<'a> {
    pub settings: &'a ConnectionSettings,
    pub host: &'a Host,
    /// The server's certificate, if the connection is encrypted.
    pub certificate: Option<&'a X509Ref>,
}

impl Authenticator<'_> {
    pub async fn run(self, connection: &mut WireConnection) -> Result<(), SourceError> {
        let (request, body) = receive_request(connection).await?;
        let password = match request {
            AUTHENTICATION_OK => return self.check_method_allowed("none", false),
            CLEARTEXT => {
                self.check_method_allowed("password", false)?;
                self.settings.get_password(self.host)?
            }
            MD5 => {
                self.check_method_allowed("md5", false)?;
                let salt = Cursor(&body).read_u32()?.to_be_bytes();
                let password = self.settings.get_password(self.host)?;
                md5_hash(self.settings.user.as_bytes(), password.as_bytes(), salt)
            }
            SASL => return self.authenticate_with_scram(connection, &body).await,
            _ => return Err(build_unsupported_method_error()),
        };
        connection.send(|buffer| frontend::password_message(password.as_bytes(), buffer)).await?;
        expect_request(connection, AUTHENTICATION_OK).await.map(drop)
    }

    async fn authenticate_with_scram(
        self,
        connection: &mut WireConnection,
        server_mechanisms: &[u8],
    ) -> Result<(), SourceError> {
        let client = scram::Client::new(self.select_binding(server_mechanisms)?);
        let (mechanism, client_first) = (client.get_mechanism(), client.format_first_message());
        self.check_method_allowed("scram-sha-256", mechanism == MECHANISM_PLUS)?;

        let password = self.settings.get_password(self.host)?;
        connection
            .send(|buffer| {
                frontend::sasl_initial_response(mechanism, client_first.as_bytes(), buffer)
            })
            .await?;
        let server_first = expect_request(connection, SASL_CONTINUE).await?;
        let derive = move || client.compute_final_message(&password, &server_first);
        let derivation_result =
            tokio::task::spawn_blocking(derive).await.map_err(|_| SourceError::Closed)?;
        let (client_final, server_signature) = derivation_result?;
        connection.send(|buffer| frontend::sasl_response(client_final.as_bytes(), buffer)).await?;
        server_signature.verify(&expect_request(connection, SASL_FINAL).await?)?;
        expect_request(connection, AUTHENTICATION_OK).await.map(drop)
    }

    /// `server_mechanisms` lists the server's SASL mechanisms, separated by NUL.
    fn select_binding(
        &self,
        server_mechanisms: &[u8],
    ) -> Result<scram::ChannelBinding, SourceError> {
        let is_offered =
            |name: &str| server_mechanisms.split(|byte| *byte == 0).any(|m| m == name.as_bytes());
        let can_bind = self.settings.channel_binding != ChannelBinding::Disable;
        match self.certificate {
            None if is_offered(MECHANISM_PLUS) => Err(SourceError::new_configuration_error(
                "the server offers SCRAM-SHA-256-PLUS on a connection without TLS",
                "a proxy removes the encryption: connect to Postgres itself",
            )),
            Some(certificate) if can_bind && is_offered(MECHANISM_PLUS) => {
                let hash = scram::hash_certificate(&certificate.to_der()?);
                hash.map(scram::ChannelBinding::ServerEndPoint).ok_or_else(|| {
                    SourceError::new_configuration_error(
                        "channel binding is impossible: the signature of the server's certificate \
                         has no hash function",
                        "have the certificate signed with RSA or ECDSA, or set \
                         channel_binding=disable",
                    )
                })
            }
            _ if !is_offered(MECHANISM) => Err(build_unsupported_method_error()),
            Some(_) if can_bind => Ok(scram::ChannelBinding::NotOffered),
            _ => Ok(scram::ChannelBinding::Unsupported),
        }
    }

    /// Must be called before any secret is sent.
    fn check_method_allowed(
        &self,
        method: &str,
        is_channel_bound: bool,
    ) -> Result<(), SourceError> {
        if self.settings.channel_binding == ChannelBinding::Require && !is_channel_bound {
            return Err(SourceError::new_configuration_error(
                "channel_binding is required, and the server would authenticate without it",
                "use TLS, and scram-sha-256 in pg_hba.conf",
            ));
        }
        if !self.settings.auth_methods.0.contains(&method) {
            return Err(SourceError::new_configuration_error(
                format!(
                    "the server's authentication method is {method}, which require_auth forbids"
                ),
                "change the method in pg_hba.conf, or require_auth",
            ));
        }
        Ok(())
    }
}

impl From<ScramError> for SourceError {
    fn from(error: ScramError) -> Self {
        match error {
            ScramError::TooManyIterations(_) => SourceError::new_configuration_error(
                error.to_string(),
                "lower scram_iterations on the source, and set the role's password again",
            ),
            _ => SourceError::new_protocol_error(error),
        }
    }
}

fn build_unsupported_method_error() -> SourceError {
    SourceError::new_configuration_error(
        "the server asks for GSSAPI, SSPI or OAuth, which are not supported",
        "admit the role by scram-sha-256 or cert in pg_hba.conf",
    )
}

async fn receive_request(connection: &mut WireConnection) -> Result<(u32, Bytes), SourceError> {
    match connection.receive().await? {
        (b'R', body) => Ok((Cursor(&body).read_u32()?, body.slice(4..))),
        _ => Err(SourceError::new_protocol_error("no authentication request")),
    }
}

async fn expect_request(
    connection: &mut WireConnection,
    expected: u32,
) -> Result<Bytes, SourceError> {
    match receive_request(connection).await? {
        (request, body) if request == expected => Ok(body),
        _ => Err(SourceError::new_protocol_error("an authentication message out of order")),
    }
}
