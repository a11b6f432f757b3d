//! A Postgres client that sends arbitrary bytes.

use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::*;

pub struct RawClient(pub TcpStream);

pub fn encode_message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

pub fn encode_query(sql: &str) -> Vec<u8> {
    encode_message(b'Q', format!("{sql}\0").as_bytes())
}

impl RawClient {
    pub async fn connect(port: u16) -> RawClient {
        RawClient(TcpStream::connect(("127.0.0.1", port)).await.unwrap())
    }

    pub async fn log_in(port: u16, password: &str) -> RawClient {
        let mut client = RawClient::connect(port).await;
        client.send(&encode_message(0, b"\0\x03\0\0user\0app\0\0")[1..]).await;
        client.receive_message().await;
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        let (client_first_message, length) =
            (scram.message(), (scram.message().len() as u32).to_be_bytes());
        client
            .send(&encode_message(
                b'p',
                &[SCRAM_SHA_256.as_bytes(), b"\0", &length, client_first_message].concat(),
            ))
            .await;
        scram.update(&client.receive_message().await.unwrap().1[4..]).unwrap();
        client.send(&encode_message(b'p', scram.message())).await;
        assert!(client.read_reply_tags().await.ends_with('Z'));
        client
    }

    pub async fn connect_to_follower(fixture: &FollowerFixture) -> RawClient {
        RawClient::log_in(fixture.outrigger.get_port(), Outrigger::PASSWORD).await
    }

    pub async fn send(&mut self, bytes: &[u8]) {
        self.0.write_all(bytes).await.unwrap();
    }

    /// `None` once the server has closed the connection.
    pub async fn receive_message(&mut self) -> Option<(u8, Vec<u8>)> {
        let tag = self.0.read_u8().await.ok()?;
        let mut body = vec![0; self.0.read_u32().await.ok()? as usize - 4];
        self.0.read_exact(&mut body).await.ok()?;
        Some((tag, body))
    }

    /// The tags of the messages up to ReadyForQuery or the end, with each error's SQLSTATE.
    pub async fn read_reply_tags(&mut self) -> String {
        let mut tags = String::new();
        while !tags.ends_with('Z')
            && let Some((tag, body)) = self.receive_message().await
        {
            tags.push(tag.into());
            if tag == b'E' {
                let code = body.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(b"C"));
                tags += &format!("({})", str::from_utf8(code.unwrap()).unwrap());
            }
        }
        tags
    }
}
