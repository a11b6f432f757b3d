//! Reserves loopback ports for test servers.
//!
//! A port is chosen below the kernel's ephemeral port range, and is reserved against other
//! testbeds, in any process, by binding the UDP port of the same number. So a server can restart at
//! the same address.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

/// A TCP port on 127.0.0.1, reserved until this is dropped.
pub struct Port {
    number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Port {
        let try_reserve = |number| {
            let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Port { number, _reservation: reservation })
        };
        (0..1000)
            .find_map(|_| try_reserve(rand::random_range(12_000..32_000)))
            .expect("a free port")
    }

    pub fn get_number(&self) -> u16 {
        self.number
    }

    pub fn get_address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}
