//! Formats a [`Source`] as a connection string without secrets, with which a later command
//! reconnects.

use std::path;

use super::keywords::KeywordValues;
use super::source::Source;
use crate::error::SourceError;

const SECRET_KEYWORDS: [&str; 5] =
    ["password", "sslpassword", "oauth_client_secret", "scram_client_key", "scram_server_key"];
const PATH_KEYWORDS: [&str; 7] =
    ["passfile", "servicefile", "sslcert", "sslcrl", "sslcrldir", "sslkey", "sslrootcert"];

impl Source {
    /// A keyword string that means the same under any environment and working directory. It holds
    /// the values of the service, but no reference to it.
    pub fn format_without_secrets(&self) -> Result<String, SourceError> {
        self.format_keywords(|_, keyword| !["service", "servicefile"].contains(&keyword))
    }

    /// Like [`Source::format_without_secrets`], with a reference to the service in place of its
    /// values, so that its password and later changes apply. `None` if the source uses no service.
    pub fn format_service_reference(&self) -> Result<Option<String>, SourceError> {
        let has_service = self.resolve_keyword_values()?.get_text("service").is_some();
        let format = || self.format_keywords(|values, keyword| !values.is_from_service(keyword));
        has_service.then(format).transpose()
    }

    fn format_keywords(
        &self,
        is_included: impl Fn(&KeywordValues, &str) -> bool,
    ) -> Result<String, SourceError> {
        let (values, settings) = (self.resolve_keyword_values()?, self.load_settings()?);
        let format_pair = |keyword: &str| {
            let value = match (keyword, values.get_text(keyword)) {
                ("user", _) => settings.user.clone(),
                ("dbname", _) => settings.database.clone(),
                // Written even when empty, so that a later command's environment does not supply
                // them.
                ("host" | "hostaddr" | "port", value) => value.unwrap_or_default().to_owned(),
                ("sslrootcert", Some(value @ "system")) => value.to_owned(),
                _ if PATH_KEYWORDS.contains(&keyword) => {
                    path::absolute(values.get_file_path(keyword)?).ok()?.to_str()?.to_owned()
                }
                (_, value) => value?.to_owned(),
            };
            Some(format!("{keyword}='{}'", value.replace('\\', "\\\\").replace('\'', "\\'")))
        };
        let keywords = super::keywords::list_keywords()
            .filter(|keyword| !SECRET_KEYWORDS.contains(keyword) && is_included(&values, keyword));
        Ok(keywords.filter_map(format_pair).collect::<Vec<_>>().join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn record_identifies_same_source_and_omits_password() {
        let create_environment = |name: &str, value: &str| [(name.to_owned(), value.to_owned())];
        let url = "postgres://o%27neil:secret@a,b/sh%5Cop?sslmode=require&sslpassword=secret";
        let source =
            Source::with_environment(Some(url), create_environment("PGPASSWORD", "secret"))
                .unwrap();
        let record = source.format_without_secrets().unwrap();
        assert!(!record.contains("secret") && record.contains("sslmode='require'"), "{record}");
        let reparsed_source =
            Source::with_environment(Some(&record), create_environment("PGPORT", "1")).unwrap();
        assert_eq!(reparsed_source.to_string(), source.to_string());
    }

    #[test]
    fn record_keeps_every_keyword_and_makes_paths_absolute() {
        let conninfo = "user=me requiressl=1 target_session_attrs=read-write options=-cx.y=z \
                        ssl_min_protocol_version=TLSv1.3 sslcertmode=disable sslrootcert=ca.crt";
        let record =
            Source::with_environment(Some(conninfo), []).unwrap().format_without_secrets().unwrap();
        let root = std::env::current_dir().unwrap().join("ca.crt");
        for expected in [
            "sslmode='require'",
            "target_session_attrs='read-write'",
            "options='-cx.y=z'",
            "ssl_min_protocol_version='TLSv1.3'",
            "sslcertmode='disable'",
            &format!("sslrootcert='{}'", root.display()),
        ] {
            assert!(record.contains(expected), "{expected}: {record}");
        }
    }
}
