//! Connects to a server of the source, with libpq's semantics.
//!
//! ```text
//! conninfo ─► keywords ─► settings ─► socket (+ tls) ─► authenticate ─► session
//! ```
//!
//! SQL and replication connections share these steps, which run again for each connection. So a
//! changed password file, service file or certificate applies from the next connection.

mod auth_settings;
mod authenticate;
mod cancel;
mod certificate;
mod conninfo;
mod keywords;
mod passfile;
mod record;
mod server;
mod session;
mod settings;
mod socket;
mod source;
mod tls;

pub use self::cancel::Canceller;
pub use self::server::Server;
pub(crate) use self::session::{Session, SessionInfo};
pub(crate) use self::settings::Host;
pub(crate) use self::socket::SessionKind;
pub use self::source::Source;
