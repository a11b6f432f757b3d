//! A TCP proxy that adds latency.

use std::time::Duration;

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use crate::port::Port;

const SEGMENT_BYTES: usize = 64 << 10;
const MAX_SEGMENTS_IN_FLIGHT: usize = 256;

/// Forwards connections from one loopback port to another, on the caller's runtime.
pub struct DelayProxy {
    port: Port,
    round_trip_time: watch::Sender<Duration>,
    task: JoinHandle<()>,
}

impl DelayProxy {
    /// Adds no latency until [`DelayProxy::set_round_trip_time`].
    pub async fn start(target_port: u16) -> DelayProxy {
        let port = Port::reserve();
        let listener = TcpListener::bind(port.get_address()).await.expect("the reserved port");
        let (round_trip_time, receiver) = watch::channel(Duration::ZERO);
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(forward_connection(client, target_port, receiver.clone()));
            }
        });
        DelayProxy { port, round_trip_time, task }
    }

    pub fn get_port(&self) -> u16 {
        self.port.get_number()
    }

    /// Sets the added round-trip time, also for open connections.
    pub fn set_round_trip_time(&self, round_trip_time: Duration) {
        self.round_trip_time.send_replace(round_trip_time);
    }
}

impl Drop for DelayProxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn forward_connection(
    mut client: TcpStream,
    target_port: u16,
    round_trip_time: watch::Receiver<Duration>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", target_port)).await?;
    server.set_nodelay(true)?;
    client.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::try_join!(
        copy_with_delay(from_client, to_server, &round_trip_time),
        copy_with_delay(from_server, to_client, &round_trip_time)
    )
    .map(drop)
}

async fn copy_with_delay(
    mut reader: ReadHalf<'_>,
    mut writer: WriteHalf<'_>,
    round_trip_time: &watch::Receiver<Duration>,
) -> io::Result<()> {
    let (sender, mut segments) = mpsc::channel(MAX_SEGMENTS_IN_FLIGHT);
    let receive = async move {
        let mut buffer = vec![0; SEGMENT_BYTES];
        while let length @ 1.. = reader.read(&mut buffer).await? {
            let send_at = Instant::now() + *round_trip_time.borrow() / 2;
            _ = sender.send((send_at, buffer[..length].to_vec())).await;
        }
        Ok(())
    };
    let send = async {
        while let Some((send_at, segment)) = segments.recv().await {
            sleep_until(send_at).await;
            writer.write_all(&segment).await?;
        }
        writer.shutdown().await
    };
    tokio::try_join!(receive, send).map(drop)
}
