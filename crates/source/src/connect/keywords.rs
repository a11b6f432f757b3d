//! Resolves the value of each libpq keyword. The connection string takes precedence, then its
//! service, then the environment.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::error::SourceError;

pub(super) type Keywords = BTreeMap<String, String>;
pub(super) type Environment = HashMap<String, String>;

/// Every keyword of libpq 18, and `servicefile` of libpq 19, with its environment variable.
const KEYWORDS: &[(&str, &str)] = &[
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("client_encoding", "PGCLIENTENCODING"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("dbname", "PGDATABASE"),
    ("fallback_application_name", ""),
    ("gssdelegation", "PGGSSDELEGATION"),
    ("gssencmode", "PGGSSENCMODE"),
    ("gsslib", "PGGSSLIB"),
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("keepalives", ""),
    ("keepalives_count", ""),
    ("keepalives_idle", ""),
    ("keepalives_interval", ""),
    ("krbsrvname", "PGKRBSRVNAME"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("max_protocol_version", "PGMAXPROTOCOLVERSION"),
    ("min_protocol_version", "PGMINPROTOCOLVERSION"),
    ("oauth_client_id", ""),
    ("oauth_client_secret", ""),
    ("oauth_issuer", ""),
    ("oauth_scope", ""),
    ("options", "PGOPTIONS"),
    ("passfile", "PGPASSFILE"),
    ("password", "PGPASSWORD"),
    ("port", "PGPORT"),
    ("replication", ""),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("requiressl", ""),
    ("scram_client_key", ""),
    ("scram_server_key", ""),
    ("service", "PGSERVICE"),
    ("servicefile", "PGSERVICEFILE"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("sslcert", "PGSSLCERT"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslcompression", "PGSSLCOMPRESSION"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslkey", "PGSSLKEY"),
    ("sslkeylogfile", ""),
    ("sslmode", "PGSSLMODE"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("sslpassword", ""),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslsni", "PGSSLSNI"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("tcp_user_timeout", ""),
    ("user", "PGUSER"),
];

/// The files in the home directory that apply if they exist and their keyword is not set.
const DEFAULT_FILES: &[(&str, &str)] = &[
    ("passfile", ".pgpass"),
    ("sslcert", ".postgresql/postgresql.crt"),
    ("sslcrl", ".postgresql/root.crl"),
    ("sslkey", ".postgresql/postgresql.key"),
    ("sslrootcert", ".postgresql/root.crt"),
];

pub(super) fn list_keywords() -> impl Iterator<Item = &'static str> {
    KEYWORDS.iter().map(|(keyword, _)| *keyword)
}

pub(super) fn is_known_keyword(keyword: &str) -> bool {
    list_keywords().any(|known_keyword| known_keyword == keyword)
}

/// As in libpq, `requiressl` is a legacy alias of `sslmode`, and the later of the two takes
/// precedence.
pub(super) fn insert_keyword(keywords: &mut Keywords, keyword: &str, value: String) {
    let (keyword, value) = match keyword {
        "requiressl" if value.starts_with('1') => ("sslmode", "require".to_owned()),
        "requiressl" => ("sslmode", "prefer".to_owned()),
        _ => (keyword, value),
    };
    keywords.insert(keyword.to_owned(), value);
}

/// The resolved values of the keywords.
pub(super) struct KeywordValues {
    keywords: Keywords,
    /// The pairs of the service that the connection string does not override.
    service_keywords: Keywords,
    home_directory: Option<PathBuf>,
}

impl KeywordValues {
    pub fn resolve_keywords(
        explicit_keywords: &Keywords,
        environment: &Environment,
    ) -> Result<Self, SourceError> {
        let home_directory =
            environment.get("HOME").filter(|home_directory| !home_directory.is_empty());
        let home_directory = home_directory.map(PathBuf::from).or_else(std::env::home_dir);
        let mut keywords = Keywords::new();
        if let Some(value) = environment.get("PGREQUIRESSL").filter(|value| value.starts_with('1'))
        {
            insert_keyword(&mut keywords, "requiressl", value.clone());
        }
        keywords.extend(KEYWORDS.iter().filter_map(|(keyword, name)| {
            Some((keyword.to_string(), environment.get(*name)?.clone()))
        }));
        keywords.extend(explicit_keywords.clone());
        if let Some(unknown_keyword) = keywords.keys().find(|keyword| !is_known_keyword(keyword)) {
            return Err(SourceError::new_configuration_error(
                format!("`source` has the unknown keyword {unknown_keyword:?}"),
                "remove it, or spell it as libpq does",
            ));
        }
        let mut values =
            KeywordValues { keywords, service_keywords: Keywords::new(), home_directory };
        if let Some(name) = values.get_text("service") {
            let (path, mut service_keywords) = find_service(name, &values, environment)?;
            service_keywords.retain(|keyword, _| !explicit_keywords.contains_key(keyword));
            values.keywords.extend(service_keywords.clone());
            values.keywords.insert("servicefile".to_owned(), path.to_string_lossy().into_owned());
            values.service_keywords = service_keywords;
        }
        Ok(values)
    }

    pub fn is_from_service(&self, keyword: &str) -> bool {
        self.service_keywords.contains_key(keyword)
    }

    /// `None` for an empty value, which selects the default.
    pub fn get_text(&self, keyword: &str) -> Option<&str> {
        self.keywords.get(keyword).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn get_list(&self, keyword: &str) -> Vec<&str> {
        self.get_text(keyword)
            .map(|list| list.split(',').map(str::trim).collect())
            .unwrap_or_default()
    }

    pub fn parse_number(&self, keyword: &str) -> Result<Option<u32>, SourceError> {
        let parse = |text: &str| text.trim().parse::<i32>().map(|number| number.max(0) as u32);
        self.get_text(keyword)
            .map(parse)
            .transpose()
            .map_err(|_| build_invalid_keyword_error(keyword, "a whole number"))
    }

    /// As in libpq, an empty value is invalid: it must not override a stricter variable.
    pub fn parse_choice<T: Copy>(
        &self,
        keyword: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, SourceError> {
        let Some(text) = self.keywords.get(keyword) else { return Ok(None) };
        match choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            Some((_, choice)) => Ok(Some(*choice)),
            None => {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                Err(build_invalid_keyword_error(keyword, &format!("one of {}", names.join(", "))))
            }
        }
    }

    /// The file that `keyword` names, or else its default file in the home directory if that
    /// exists.
    pub fn get_file_path(&self, keyword: &str) -> Option<PathBuf> {
        if let Some(path) = self.get_text(keyword) {
            return Some(path.into());
        }
        if keyword == "sslcrl" && self.get_text("sslcrldir").is_some() {
            return None;
        }
        let (_, name) =
            DEFAULT_FILES.iter().find(|(known_keyword, _)| *known_keyword == keyword)?;
        Some(self.home_directory.as_ref()?.join(name)).filter(|path| path.exists())
    }
}

pub(super) fn build_invalid_keyword_error(keyword: &str, expected: &str) -> SourceError {
    let variable =
        KEYWORDS.iter().find(|(known_keyword, name)| *known_keyword == keyword && !name.is_empty());
    let variable = variable.map(|(_, name)| format!(" or {name}")).unwrap_or_default();
    SourceError::new_configuration_error(
        format!("the {keyword} of `source`{variable} is invalid or not supported"),
        format!("set {keyword} to {expected}"),
    )
}

pub(super) fn build_file_error(path: &Path, cause: impl std::fmt::Display) -> SourceError {
    SourceError::new_configuration_error(
        format!("cannot use {}: {cause}", path.display()),
        "correct the file, its permissions or the setting that names it",
    )
}

/// The lines of a settings file, or `None` if there is no such file.
pub(super) fn read_lines(path: &Path) -> Result<Option<Vec<String>>, SourceError> {
    match fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').lines().map(Into::into).collect())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(build_file_error(path, error)),
    }
}

/// Returns the file that defines the service `name`, and its pairs.
fn find_service(
    name: &str,
    values: &KeywordValues,
    environment: &Environment,
) -> Result<(PathBuf, Keywords), SourceError> {
    let user_file = values.get_file_path("servicefile");
    if let Some(path) = &user_file {
        path.metadata().map_err(|error| build_file_error(path, error))?;
    }
    let user_file =
        user_file.or_else(|| Some(values.home_directory.as_ref()?.join(".pg_service.conf")));
    let system_directory =
        environment.get("PGSYSCONFDIR").map_or("/etc/postgresql-common", String::as_str);
    let header = format!("[{name}]");
    for path in user_file.into_iter().chain([Path::new(system_directory).join("pg_service.conf")]) {
        let lines = read_lines(&path)?.unwrap_or_default();
        let mut lines = (1..).zip(lines.iter().map(|line| line.trim()));
        if lines.any(|(_, line)| line.starts_with(&header)) {
            let section = lines.take_while(|(_, line)| !line.starts_with('['));
            let keywords = read_service(section, &path)?;
            return Ok((path, keywords));
        }
    }
    Err(SourceError::new_configuration_error(
        format!("the service {name:?} is not defined"),
        format!("add a section {header} to ~/.pg_service.conf or the file in PGSERVICEFILE"),
    ))
}

fn read_service<'a>(
    section: impl Iterator<Item = (usize, &'a str)>,
    path: &Path,
) -> Result<Keywords, SourceError> {
    let mut pairs = Vec::new();
    for (line_number, line) in
        section.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
    {
        let (keyword, value) = (line.split_once('='))
            .filter(|(keyword, _)| is_known_keyword(keyword) && !keyword.starts_with("service"))
            .ok_or_else(|| {
                build_file_error(path, format!("line {line_number} is not keyword=value"))
            })?;
        pairs.push((keyword, value));
    }
    // The first line for a keyword wins.
    let mut keywords = Keywords::new();
    for (keyword, value) in pairs.into_iter().rev() {
        insert_keyword(&mut keywords, keyword, value.to_owned());
    }
    Ok(keywords)
}
