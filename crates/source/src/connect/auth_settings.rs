//! The keywords `channel_binding` and `require_auth`.

use super::keywords::{KeywordValues, build_invalid_keyword_error};
use crate::error::SourceError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

impl ChannelBinding {
    pub fn new(values: &KeywordValues) -> Result<Self, SourceError> {
        let choices =
            [("disable", Self::Disable), ("prefer", Self::Prefer), ("require", Self::Require)];
        Ok(values.parse_choice("channel_binding", &choices)?.unwrap_or(Self::Prefer))
    }
}

/// The methods that `require_auth` allows the server to request.
pub(super) struct AllowedAuthMethods(pub Vec<&'static str>);

impl AllowedAuthMethods {
    pub fn new(values: &KeywordValues) -> Result<Self, SourceError> {
        let all_methods = ["none", "password", "md5", "scram-sha-256", "gss", "sspi", "oauth"];
        let listed_methods = values.get_list("require_auth");
        let excluded_methods: Option<Vec<_>> =
            listed_methods.iter().map(|name| name.strip_prefix('!')).collect();
        let names = excluded_methods.as_ref().unwrap_or(&listed_methods);
        if !names.iter().all(|name| all_methods.contains(name)) {
            let expected =
                format!("some of {}, either all or none after a !", all_methods.join(", "));
            return Err(build_invalid_keyword_error("require_auth", &expected));
        }
        Ok(AllowedAuthMethods(
            all_methods
                .into_iter()
                .filter(|m| names.contains(m) != excluded_methods.is_some())
                .collect(),
        ))
    }
}
