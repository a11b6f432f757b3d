//! The collation of a string, and which of its operations can be reproduced exactly.

use std::sync::Arc;

use crate::error::refuse;
use crate::{CaseMap, CollationMetadata, Result, TypeMetadata};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Locale {
    /// `None` for a constant until it is combined with a column.
    pub database: Option<Arc<Database>>,
    /// `None` for the database's default.
    pub collation: Option<Arc<Collation>>,
    /// Whether a COLLATE clause chose it.
    pub is_explicit: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Database {
    pub encoding: String,
    pub collation: Collation,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Collation {
    pub name: String,
    /// Whether it orders by the bytes of the database's encoding.
    pub is_bytewise: bool,
    pub is_deterministic: bool,
    pub case_map: Option<CaseMap>,
}

impl Collation {
    fn new_bytewise(name: &str, case_map: Option<CaseMap>) -> Option<Arc<Collation>> {
        Some(Arc::new(Collation {
            name: name.to_owned(),
            is_bytewise: true,
            is_deterministic: true,
            case_map,
        }))
    }

    fn from_metadata(metadata: &CollationMetadata) -> Collation {
        let is_bytewise =
            metadata.provider == 'b' || (metadata.provider == 'c' && is_c_locale(&metadata.locale));
        Collation {
            name: metadata.name.clone(),
            is_bytewise,
            is_deterministic: metadata.is_deterministic,
            case_map: if metadata.has_ascii_case() {
                Some(CaseMap::new_ascii())
            } else {
                metadata.case_map.clone()
            },
        }
    }
}

impl CollationMetadata {
    /// Whether Postgres converts the case of ASCII letters only, so that `case_map` need not be
    /// measured.
    pub fn has_ascii_case(&self) -> bool {
        match self.provider {
            'c' => is_c_locale(&self.ctype),
            'b' => is_c_locale(&self.locale),
            _ => false,
        }
    }
}

/// Whether different strings in the server encoding `encoding` can convert to the same UTF-8.
pub(crate) fn is_ambiguous_encoding(encoding: &str) -> bool {
    matches!(encoding, "EUC_JP" | "EUC_JIS_2004" | "EUC_TW")
}

fn is_c_locale(locale: &str) -> bool {
    matches!(locale, "C" | "POSIX")
}

impl Locale {
    pub fn from_metadata(metadata: &TypeMetadata) -> Locale {
        let database = Database {
            encoding: metadata.database.encoding.clone(),
            collation: Collation::from_metadata(&metadata.database.collation),
        };
        Locale {
            database: Some(Arc::new(database)),
            collation: metadata
                .collation
                .as_ref()
                .map(|metadata| Arc::new(Collation::from_metadata(metadata))),
            is_explicit: false,
        }
    }

    /// The locale of the type `name`.
    pub fn new_c() -> Locale {
        Locale {
            collation: Collation::new_bytewise("C", Some(CaseMap::new_ascii())),
            ..Locale::default()
        }
    }

    /// The locale after `COLLATE name`.
    pub fn with_collation(&self, name: &str) -> Result<Locale> {
        let collation = match name {
            _ if name == self.get_collation_name() => self.collation.clone(),
            "default" => None,
            "C" | "POSIX" | "ucs_basic" => {
                Collation::new_bytewise(name, Some(CaseMap::new_ascii()))
            }
            "pg_c_utf8" | "pg_unicode_fast" => Collation::new_bytewise(name, None),
            _ => refuse!("COLLATE \"{name}\" is not supported; use \"C\" or the column's own"),
        };
        Ok(Locale { database: self.database.clone(), collation, is_explicit: true })
    }

    /// The locale of an operation on two values, by SQL's rules of derivation.
    pub fn merge(&self, other: &Locale) -> Result<Locale> {
        let get_precedence = |locale: &Locale| (locale.is_explicit, locale.collation.is_some());
        let (left_name, right_name) = (self.get_collation_name(), other.get_collation_name());
        if left_name != right_name
            && (get_precedence(self) == get_precedence(other)
                || self.is_explicit && other.is_explicit)
        {
            refuse!(
                "collations \"{left_name}\" and \"{right_name}\" conflict; choose one with COLLATE"
            );
        }
        let dominant_locale =
            if get_precedence(self) >= get_precedence(other) { self } else { other };
        Ok(dominant_locale.with_database_from(self).with_database_from(other))
    }

    pub fn with_database_from(&self, other: &Locale) -> Locale {
        let database = self.database.as_ref().or(other.database.as_ref()).cloned();
        Locale { database, ..self.clone() }
    }

    /// False for the default collation while `database` is unknown.
    pub fn is_known(&self) -> bool {
        self.get_effective_collation().is_some()
    }

    pub fn has_database(&self) -> bool {
        self.database.is_some()
    }

    fn get_effective_collation(&self) -> Option<&Collation> {
        self.collation.as_deref().or(self.database.as_ref().map(|database| &database.collation))
    }

    pub fn get_collation_name(&self) -> &str {
        self.collation.as_ref().map_or("default", |collation| &collation.name)
    }

    pub fn is_deterministic(&self) -> bool {
        self.get_effective_collation().is_none_or(|collation| collation.is_deterministic)
    }

    pub fn get_known_encoding(&self) -> Option<&str> {
        self.database.as_ref().map(|database| database.encoding.as_str())
    }

    fn get_encoding(&self) -> &str {
        self.get_known_encoding().unwrap_or("UTF8")
    }

    /// Whether converting the database's text to UTF-8 preserves its bytewise order.
    fn has_order_preserving_encoding(&self) -> bool {
        matches!(self.get_encoding(), "UTF8" | "LATIN1")
    }

    pub fn has_bytewise_order(&self) -> bool {
        self.has_order_preserving_encoding()
            && self.get_effective_collation().is_some_and(|collation| collation.is_bytewise)
    }

    pub fn format_ordering_error(&self) -> String {
        if self.has_order_preserving_encoding() {
            let name = self.get_collation_name();
            format!("text cannot be ordered under collation \"{name}\"; add COLLATE \"C\"")
        } else {
            format!(
                "text cannot be ordered in a database whose encoding is {}",
                self.get_encoding()
            )
        }
    }

    pub fn get_case_map(&self) -> Option<&CaseMap> {
        self.get_effective_collation()?.case_map.as_ref()
    }

    /// citext folds by the database's default collation, whatever the column's is.
    pub fn get_default_case_map(&self) -> Option<&CaseMap> {
        self.database.as_ref()?.collation.case_map.as_ref()
    }
}
