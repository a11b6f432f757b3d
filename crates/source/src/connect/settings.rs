//! libpq's keywords with their types and defaults.
//!
//! Every keyword is honoured or refused. Those of GSSAPI and OAuth apply only to a server that asks
//! for these methods, and that login is refused. `sslcompression` is a request that Postgres 14 and
//! later always decline.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use socket2::TcpKeepalive;

use super::auth_settings::{AllowedAuthMethods, ChannelBinding};
use super::conninfo::build_malformed_error;
use super::keywords::{KeywordValues, build_invalid_keyword_error};
use super::passfile;
use super::tls::{SslMode, TlsSettings};
use crate::error::SourceError;

/// Together these detect an unreachable peer in about ten seconds.
pub(super) const KEEPALIVE_IDLE_SECONDS: u32 = 4;
pub(super) const KEEPALIVE_INTERVAL_SECONDS: u32 = 2;
pub(super) const KEEPALIVE_COUNT: u32 = 3;
pub(super) const TCP_USER_TIMEOUT_MS: u32 = 10_000;

const CONNECT_TIMEOUT_SECONDS: u32 = 5;

pub(super) struct ConnectionSettings {
    pub hosts: Vec<Host>,
    /// `target_session_attrs=read-write`: skip a host whose transactions are read-only by default.
    pub requires_read_write: bool,
    pub user: String,
    pub database: String,
    pub application_name: String,
    pub options: String,
    pub connect_timeout: Duration,
    pub keepalive: Option<TcpKeepalive>,
    pub tcp_user_timeout: Duration,
    pub tls: TlsSettings,
    pub channel_binding: ChannelBinding,
    pub auth_methods: AllowedAuthMethods,
    password: Option<String>,
    passfile: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Host {
    /// A name, an address, or the directory of a Unix socket.
    pub name: String,
    /// `hostaddr`: where to connect, without resolving `name`.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl ConnectionSettings {
    pub fn new(values: &KeywordValues) -> Result<Self, SourceError> {
        reject_unsupported_keywords(values)?;
        let user = match values.get_text("user") {
            Some(user) => user.to_owned(),
            None => whoami::username()
                .map_err(|_| build_invalid_keyword_error("user", "the role to log in as"))?,
        };
        let parse_seconds = |keyword, default: u32| {
            Ok::<_, SourceError>(Duration::from_secs(
                values.parse_number(keyword)?.unwrap_or(default).into(),
            ))
        };
        let tcp_user_timeout =
            values.parse_number("tcp_user_timeout")?.unwrap_or(TCP_USER_TIMEOUT_MS);
        let tls = TlsSettings::new(values)?;
        let hosts = parse_hosts(values, tls.mode)?;
        let application_name =
            values.get_text("application_name").or(values.get_text("fallback_application_name"));
        Ok(ConnectionSettings {
            requires_read_write: parse_target_session_attrs(values, hosts.len())?,
            hosts,
            database: values.get_text("dbname").unwrap_or(&user).to_owned(),
            user,
            application_name: application_name.unwrap_or("outrigger").to_owned(),
            options: values.get_text("options").unwrap_or_default().to_owned(),
            connect_timeout: match parse_seconds("connect_timeout", CONNECT_TIMEOUT_SECONDS)? {
                Duration::ZERO => Duration::MAX,
                timeout => timeout,
            },
            keepalive: parse_keepalive(values)?,
            tcp_user_timeout: Duration::from_millis(tcp_user_timeout.into()),
            tls,
            channel_binding: ChannelBinding::new(values)?,
            auth_methods: AllowedAuthMethods::new(values)?,
            password: values.get_text("password").map(str::to_owned),
            passfile: values.get_file_path("passfile"),
        })
    }

    pub fn get_password(&self, host: &Host) -> Result<String, SourceError> {
        let name =
            if host.name == get_default_socket_directory() { "localhost" } else { &host.name };
        let expected_fields = [name, &host.port.to_string(), &self.database, &self.user];
        let password = match (&self.password, &self.passfile) {
            (None, Some(path)) => passfile::find_password(path, expected_fields)?,
            (password, _) => password.clone(),
        };
        password.ok_or_else(|| {
            SourceError::new_configuration_error(
                format!("the server requires a password for {:?}, and none is set", self.user),
                "put it in `source`, PGPASSWORD or ~/.pgpass",
            )
        })
    }
}

fn reject_unsupported_keywords(values: &KeywordValues) -> Result<(), SourceError> {
    let check_choice = |keyword, names: &[&str]| {
        values.parse_choice(keyword, &names.iter().map(|name| (*name, ())).collect::<Vec<_>>())
    };
    check_choice("gssencmode", &["disable", "prefer"])?;
    check_choice("min_protocol_version", &["3.0"])?;
    check_choice("max_protocol_version", &["3.0", "3.2", "latest"])?;
    // A cluster has one primary, so the order of the attempts does not change the result.
    check_choice("load_balance_hosts", &["disable", "random"])?;
    // Both kinds of connection are opened, but never one for physical replication.
    if values.get_text("replication").is_some() {
        check_choice("replication", &["database", "false", "off", "no", "0"])?;
    }
    if values.get_text("client_encoding").is_some() {
        check_choice("client_encoding", &["UTF8", "UTF-8", "unicode", "auto"])?;
    }
    let unsupported_keywords =
        ["requirepeer", "sslkeylogfile", "oauth_issuer", "scram_client_key", "scram_server_key"];
    match unsupported_keywords.into_iter().find(|keyword| values.get_text(keyword).is_some()) {
        Some(keyword) => Err(build_invalid_keyword_error(keyword, "nothing")),
        None => Ok(()),
    }
}

/// Returns whether the value is `read-write`. A standby is never used, whatever the value.
fn parse_target_session_attrs(
    values: &KeywordValues,
    host_count: usize,
) -> Result<bool, SourceError> {
    let mut choices = vec![("any", false), ("primary", false), ("read-write", true)];
    // With several hosts, libpq would select a standby.
    choices.extend((host_count == 1).then_some(("prefer-standby", false)));
    Ok(values.parse_choice("target_session_attrs", &choices)?.unwrap_or(false))
}

/// As in libpq, 0 selects the system's default for an interval or a count.
fn parse_keepalive(values: &KeywordValues) -> Result<Option<TcpKeepalive>, SourceError> {
    let mut keepalive = TcpKeepalive::new();
    if let seconds @ 1.. = values.parse_number("keepalives_idle")?.unwrap_or(KEEPALIVE_IDLE_SECONDS)
    {
        keepalive = keepalive.with_time(Duration::from_secs(seconds.into()));
    }
    let interval = values.parse_number("keepalives_interval")?;
    if let seconds @ 1.. = interval.unwrap_or(KEEPALIVE_INTERVAL_SECONDS) {
        keepalive = keepalive.with_interval(Duration::from_secs(seconds.into()));
    }
    if let count @ 1.. = values.parse_number("keepalives_count")?.unwrap_or(KEEPALIVE_COUNT) {
        keepalive = keepalive.with_retries(count);
    }
    Ok((values.parse_number("keepalives")? != Some(0)).then_some(keepalive))
}

fn parse_hosts(values: &KeywordValues, ssl_mode: SslMode) -> Result<Vec<Host>, SourceError> {
    let [names, addresses, ports] = ["host", "hostaddr", "port"].map(|list| values.get_list(list));
    let host_count = names.len().max(addresses.len()).max(1);
    if [&names, &addresses].iter().any(|list| !list.is_empty() && list.len() != host_count) {
        return Err(build_invalid_keyword_error("hostaddr", "one address for each host"));
    }
    if ports.len() > 1 && ports.len() != host_count {
        return Err(build_invalid_keyword_error("port", "one port, or one for each host"));
    }
    fn get_item_or_first<'a>(list: &[&'a str], index: usize) -> Option<&'a str> {
        list.get(index).or(list.first()).copied().filter(|item| !item.is_empty())
    }
    let parse_host = |index| {
        let address = get_item_or_first(&addresses, index);
        if ssl_mode == SslMode::VerifyFull
            && address.is_some()
            && get_item_or_first(&names, index).is_none()
        {
            return Err(build_invalid_keyword_error(
                "host",
                "the name that sslmode=verify-full is to verify",
            ));
        }
        Ok(Host {
            name: get_item_or_first(&names, index)
                .or(address)
                .unwrap_or(get_default_socket_directory())
                .to_owned(),
            address: (address.map(str::parse).transpose())
                .map_err(|_| build_invalid_keyword_error("hostaddr", "a numeric IP address"))?,
            port: (get_item_or_first(&ports, index)
                .unwrap_or("5432")
                .parse()
                .ok()
                .filter(|port| *port != 0))
            .ok_or_else(|| build_malformed_error("a port is not a number from 1 to 65535"))?,
        })
    };
    (0..host_count).map(parse_host).collect()
}

/// The socket directory of Linux distributions if it exists, or else Postgres's own default.
fn get_default_socket_directory() -> &'static str {
    const DISTRIBUTION_SOCKET_DIRECTORY: &str = "/var/run/postgresql";
    if Path::new(DISTRIBUTION_SOCKET_DIRECTORY).is_dir() {
        DISTRIBUTION_SOCKET_DIRECTORY
    } else {
        "/tmp"
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.contains(':') {
            true => write!(f, "[{}]:{}", self.name, self.port),
            false => write!(f, "{}:{}", self.name, self.port),
        }
    }
}
