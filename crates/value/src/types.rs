//! [`Type`] and its properties. Other modules add its codecs, keys and casts.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use outrigger_pg::Oid;

use crate::collation::Locale;
use crate::error::refuse;
use crate::{Kind, Result};

/// The type of a column or an expression, with its modifier and collation.
#[derive(Clone, PartialEq, Eq)]
pub struct Type(pub(crate) Arc<TypeDescriptor>);

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct TypeDescriptor {
    pub kind: Kind,
    pub oid: Oid,
    pub array_oid: Oid,
    pub typmod: i32,
    pub size: i16,
    pub name: String,
    /// The oid and name of the outermost domain. Every other field describes the base type.
    pub domain: Option<(Oid, String)>,
    pub is_composite: bool,
    pub has_send_function: bool,
    /// See [`TypeMetadata::has_mutable_output`](crate::TypeMetadata::has_mutable_output).
    pub has_mutable_output: bool,
    pub locale: Locale,
    /// An array's element type, or the types that an opaque type is composed of.
    pub component_types: Vec<Type>,
    /// An enum's labels, sorted by `text`.
    pub labels: Vec<Label>,
    pub ddl_marker: String,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Label {
    pub text: String,
    pub oid: Oid,
    /// `enumsortorder` as an integer of the same order. Adding other labels does not change it.
    pub sort_key: i64,
    /// The `xmin` of its `pg_enum` row, which detects a label that was renamed and then renamed
    /// back.
    pub xmin: u32,
}

impl Type {
    pub fn get_kind(&self) -> Kind {
        self.0.kind
    }

    /// The oid that a Relation message reports: for a domain, that of the domain.
    pub fn get_declared_oid(&self) -> Oid {
        self.0.domain.as_ref().map_or(self.0.oid, |(oid, _)| *oid)
    }

    /// The oid that RowDescription reports: for a domain, that of its base type. The modifier and
    /// the size are also those of the base type.
    pub fn get_oid(&self) -> Oid {
        self.0.oid
    }

    pub fn get_typmod(&self) -> i32 {
        self.0.typmod
    }

    pub fn get_size(&self) -> i16 {
        self.0.size
    }

    /// The name in error messages: `integer`, `text[]`, or a user-defined type's unqualified name.
    pub fn get_name(&self) -> &str {
        self.0.domain.as_ref().map_or(&self.0.name, |(_, name)| name)
    }

    /// The type without its domain and modifier.
    pub fn to_base_type(&self) -> Type {
        if self.0.domain.is_none() && self.0.typmod < 0 {
            return self.clone();
        }
        self.with_edit(|descriptor| (descriptor.domain, descriptor.typmod) = (None, -1))
    }

    /// The type of an array's elements.
    pub fn get_element_type(&self) -> Option<&Type> {
        self.0.component_types.first().filter(|_| self.get_kind() == Kind::Array)
    }

    /// `typarray`.
    pub fn get_array_oid(&self) -> Oid {
        self.0.array_oid
    }

    /// Whether it is made of other types, as an array, a composite or a range is.
    pub fn has_component_types(&self) -> bool {
        !self.0.component_types.is_empty()
    }

    /// An enum's labels, sorted by `enumsortorder`.
    pub fn list_labels(&self) -> Vec<&str> {
        let mut labels: Vec<&Label> = self.0.labels.iter().collect();
        labels.sort_by_key(|label| label.sort_key);
        labels.into_iter().map(|label| label.text.as_str()).collect()
    }

    /// The array type of this type's base type.
    pub fn to_array_type(&self) -> Result<Type> {
        if matches!(self.get_kind(), Kind::Array | Kind::Opaque | Kind::Unknown) {
            refuse!("arrays of {self} are not supported here");
        }
        Ok(Type(Arc::new(TypeDescriptor {
            kind: Kind::Array,
            oid: self.0.array_oid,
            array_oid: Oid(0),
            size: -1,
            name: format!("{}[]", self.0.name),
            domain: None,
            component_types: vec![self.to_base_type().with_locale(Locale::default())],
            labels: Vec::new(),
            ..TypeDescriptor::clone(&self.0)
        })))
    }

    /// Whether values of the two types can be compared with no conversion, as those of `integer`
    /// and `bigint` can. It ignores collations: to match keys, use
    /// [`KeyCodec::is_compatible_with`](crate::KeyCodec::is_compatible_with).
    pub fn is_comparable_with(&self, other: &Type) -> bool {
        self.get_kind().get_family() == other.get_kind().get_family()
            && (!matches!(self.get_kind(), Kind::Enum | Kind::Array | Kind::Opaque)
                || self.get_oid() == other.get_oid())
    }

    /// Whether it is or contains an enum, whose text can change without a table rewrite.
    pub fn has_labels(&self) -> bool {
        self.contains_type(&|component| component.get_kind() == Kind::Enum)
    }

    /// Whether ALTER TYPE can change its values without any message in the replication stream.
    pub fn is_alterable(&self) -> bool {
        self.has_labels() || self.contains_type(&|component| component.0.is_composite)
    }

    /// The enum labels of this type and its component types that `old_type` lacks.
    pub fn list_labels_since(&self, old_type: &Type) -> BTreeSet<Oid> {
        let new =
            self.0.labels.iter().filter(|label| old_type.0.labels.binary_search(label).is_err());
        let component_pairs = self.0.component_types.iter().zip(&old_type.0.component_types);
        let nested_labels = component_pairs.flat_map(|(new, old)| new.list_labels_since(old));
        new.map(|label| label.oid).chain(nested_labels).collect()
    }

    /// Whether `read_binary` and `write_binary` work.
    pub fn has_binary_codec(&self) -> bool {
        self.get_kind() != Kind::Opaque
    }

    /// Whether it and all of its component types have a binary send function.
    pub fn has_send_function(&self) -> bool {
        self.0.has_send_function
    }

    /// Whether datums and keys that were encoded under `old_type` are valid under this type, given
    /// that the source changed the type without rewriting the table.
    pub fn is_storage_compatible_with(&self, old_type: &Type) -> bool {
        let (new, old) = (&*self.0, &*old_type.0);
        let is_plain_text = |kind| matches!(kind, Kind::Text | Kind::Varchar);
        let is_same_codec = (new.kind, new.oid) == (old.kind, old.oid)
            || (is_plain_text(new.kind) && is_plain_text(old.kind));
        is_same_codec
            && new.locale == old.locale
            && new.ddl_marker == old.ddl_marker
            && old.labels.iter().all(|label| new.labels.binary_search(label).is_ok())
            && new.component_types.len() == old.component_types.len()
            && new
                .component_types
                .iter()
                .zip(&old.component_types)
                .all(|(new, old)| new.is_storage_compatible_with(old))
    }

    pub(crate) fn find_label(&self, text: &[u8]) -> Option<&Label> {
        let labels = &self.0.labels;
        labels
            .binary_search_by(|label| label.text.as_bytes().cmp(text))
            .ok()
            .map(|index| &labels[index])
    }

    /// Whether `predicate` is true of this type or, recursively, of a component type.
    pub(crate) fn contains_type(&self, predicate: &impl Fn(&Type) -> bool) -> bool {
        predicate(self)
            || self.0.component_types.iter().any(|component| component.contains_type(predicate))
    }

    pub(crate) fn get_locale(&self) -> &Locale {
        &self.0.locale
    }

    pub(crate) fn with_locale(&self, locale: Locale) -> Type {
        if *self.get_locale() == locale {
            self.clone()
        } else {
            self.with_edit(|descriptor| descriptor.locale = locale)
        }
    }

    pub(crate) fn with_typmod(&self, typmod: i32) -> Type {
        if self.get_typmod() == typmod {
            self.clone()
        } else {
            self.with_edit(|descriptor| descriptor.typmod = typmod)
        }
    }

    pub(crate) fn with_edit(&self, edit: impl FnOnce(&mut TypeDescriptor)) -> Type {
        let mut descriptor = TypeDescriptor::clone(&self.0);
        edit(&mut descriptor);
        Type(Arc::new(descriptor))
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.get_name())
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}")?;
        if self.get_typmod() >= 0 {
            write!(f, " typmod {}", self.get_typmod())?;
        }
        match self.get_locale().get_collation_name() {
            "default" => Ok(()),
            name => write!(f, " COLLATE {name:?}"),
        }
    }
}
