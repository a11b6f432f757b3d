//! The known rows of `pg_type`. A search that could miss one of the source's rows is refused.

use std::collections::BTreeMap;

use outrigger_index::catalog_names::{CatalogNames, CatalogType};
use outrigger_pg::Oid;
use outrigger_pg::names::display_identifier;
use outrigger_query::SearchPath;
use outrigger_value::{Kind, Type};

use crate::refusal::Result;
use crate::settings::Settings;
use outrigger_pg::{ClientError, SqlState};

/// The one-byte type `"char"`, whose text and binary formats equal those of a one-letter `text`.
pub const CHAR_OID: Oid = Oid(18);
const CATALOG_SCHEMA: &str = "pg_catalog";

pub struct TypeCatalog<'a> {
    by_oid: BTreeMap<Oid, CatalogType>,
    names: &'a CatalogNames,
    settings: &'a Settings,
}

impl<'a> TypeCatalog<'a> {
    pub fn new(names: &'a CatalogNames, settings: &'a Settings) -> Self {
        let scalars = Type::list_builtins().filter(|ty| ty.get_kind() != Kind::Unknown);
        let entries = scalars.flat_map(describe_builtin).chain(names.types.iter().cloned());
        TypeCatalog { by_oid: entries.map(|entry| (entry.oid, entry)).collect(), names, settings }
    }

    /// Sorted by OID.
    pub fn list_all(&self) -> impl Iterator<Item = &CatalogType> {
        self.by_oid.values()
    }

    pub fn get_by_oid(&self, oid: Oid) -> Result<&CatalogType> {
        let entry = self.by_oid.get(&oid).filter(|entry| entry.is_used);
        entry.ok_or_else(|| build_unknown_type_error(&format!("with OID {oid}")))
    }

    /// `oids` is the text of one oid, or of an array of them.
    pub fn list_by_oids(&self, oids: &str) -> Result<Vec<&CatalogType>> {
        parse_oids(oids).map(|oid| self.get_by_oid(oid?)).collect()
    }

    pub fn list_by_name(&self, name: &str) -> Result<Vec<&CatalogType>> {
        let entries = Vec::from_iter(self.list_all().filter(|entry| entry.name == name));
        // `names.type_names`, the names read from the source, omits those of built-in types.
        let has_builtin = entries.iter().any(|entry| is_builtin(entry));
        // Drivers send these queries when they connect, which may be before the catalog is read.
        let is_unread = self.names.type_names.is_empty();
        if is_unread || has_builtin || self.names.type_names.iter().any(|it| it == name) {
            return Ok(entries);
        }
        Err(build_unknown_type_error(&format!("named \"{name}\"")))
    }

    /// The result of `to_regtype(text)`.
    pub fn resolve_name(&self, text: &str) -> Result<Option<&CatalogType>> {
        let is_plain =
            |it: &str| it.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let text = text.to_ascii_lowercase();
        let (schema, name) = text.split_once('.').map_or((None, &*text), |it| (Some(it.0), it.1));
        let entries = self.list_by_name(name).ok().filter(|it| {
            is_plain(name) && schema.is_none_or(is_plain) && !it.iter().all(|it| is_builtin(it))
        });
        match (entries, schema) {
            (Some(entries), Some(schema)) => Ok(entries.into_iter().find(|it| it.schema == schema)),
            (Some(entries), None) => {
                self.require_search_path()?;
                Ok(self.find_first_visible(entries))
            }
            (None, _) if let Some(ty) = Type::from_sql_name(&text) => {
                self.get_by_oid(ty.get_oid()).map(Some)
            }
            (None, _) => {
                let mut entries = self.list_by_name(name)?.into_iter();
                Ok(entries.find(|entry| schema.is_none_or(|schema| schema == entry.schema)))
            }
        }
    }

    /// The position of the type's schema in `search_path`, with the implicit `pg_catalog`.
    pub fn find_path_index(&self, entry: &CatalogType) -> Option<usize> {
        SearchPath::new(&self.settings.search_path, &self.settings.user).find_index(&entry.schema)
    }

    /// Like [`TypeCatalog::find_path_index`], without the implicit `pg_catalog`.
    pub fn find_explicit_path_index(&self, entry: &CatalogType) -> Option<usize> {
        self.settings.search_path.iter().position(|schema| *schema == entry.schema)
    }

    pub fn require_search_path(&self) -> Result<()> {
        self.settings.require_supported("search_path")
    }

    fn find_first_visible<'e>(
        &self,
        entries: impl IntoIterator<Item = &'e CatalogType>,
    ) -> Option<&'e CatalogType> {
        let visible_entries =
            entries.into_iter().filter_map(|it| Some((self.find_path_index(it)?, it)));
        visible_entries.min_by_key(|(index, _)| *index).map(|(_, entry)| entry)
    }

    /// The result of `oid::regtype::text`.
    pub fn format_type(&self, oid: Oid) -> String {
        match self.by_oid.get(&oid) {
            None if oid == CHAR_OID => "\"char\"".to_owned(),
            None => "-".to_owned(),
            Some(entry) if is_builtin(entry) => entry.sql_name.clone(),
            Some(entry) if entry.is_array => self.format_type(entry.element_oid) + "[]",
            Some(entry) => {
                let same_name_types = self.list_all().filter(|other| other.name == entry.name);
                match self.find_first_visible(same_name_types) {
                    Some(first_visible) if first_visible.oid == oid => entry.sql_name.clone(),
                    _ => format!("{}.{}", display_identifier(&entry.schema), entry.sql_name),
                }
            }
        }
    }
}

pub fn is_builtin(entry: &CatalogType) -> bool {
    entry.schema == CATALOG_SCHEMA
}

/// A driver may send an oid as a signed integer.
pub fn parse_oids(text: &str) -> impl Iterator<Item = Result<Oid>> {
    text.split(['{', ',', '}']).filter(|item| !item.is_empty()).map(|item| {
        let oid = item.parse().or_else(|_| item.parse().map(i32::cast_unsigned));
        oid.map(Oid).map_err(|_| build_unknown_type_error(&format!("with OID {item}")))
    })
}

pub fn build_unknown_type_error(description: &str) -> ClientError {
    let message = format!("no column of a followed table has a type {description}");
    ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message)
        .with_hint("Send this catalog query to Postgres.")
}

/// The rows of a built-in type and of its array type.
fn describe_builtin(ty: &Type) -> [CatalogType; 2] {
    let scalar = CatalogType {
        oid: ty.get_oid(),
        schema: CATALOG_SCHEMA.to_owned(),
        name: ty.get_catalog_name().to_owned(),
        sql_name: ty.get_name().to_owned(),
        class: 'b',
        delimiter: ',',
        array_oid: ty.get_array_oid(),
        element_oid: if ty.get_kind() == Kind::Name { CHAR_OID } else { Oid(0) },
        is_used: true,
        ..CatalogType::default()
    };
    let array = CatalogType {
        oid: ty.get_array_oid(),
        name: format!("_{}", scalar.name),
        sql_name: format!("{}[]", scalar.sql_name),
        is_array: true,
        array_oid: Oid(0),
        element_oid: ty.get_oid(),
        ..scalar.clone()
    };
    [scalar, array]
}
