//! Builds a [`Type`] from its catalog rows.

use std::sync::Arc;

use crate::collation::Locale;
use crate::key::encode_ordered_f32;
use crate::types::{Label, TypeDescriptor};
use crate::{Kind, Type, TypeMetadata};

impl Type {
    /// A type without a codec is opaque.
    pub fn from_metadata(metadata: &TypeMetadata) -> Type {
        let ty = Type::from_metadata_without_locale(metadata);
        if ty.contains_type(&|component| component.get_kind().is_string())
            || matches!(ty.get_kind(), Kind::Jsonb | Kind::Enum)
        {
            ty.with_locale(Locale::from_metadata(metadata))
        } else {
            ty
        }
    }

    fn from_metadata_without_locale(metadata: &TypeMetadata) -> Type {
        if let Some(base) = &metadata.base {
            let domain = Some((metadata.oid, metadata.name.clone()));
            return Type::from_metadata_without_locale(base).with_edit(|base| base.domain = domain);
        }
        let element = metadata.element.as_deref();
        let component_types: Vec<Type> = element
            .into_iter()
            .chain(&metadata.component_types)
            .map(Type::from_metadata_without_locale)
            .collect();
        if let Some(builtin) = Type::from_oid(metadata.oid) {
            return builtin.with_typmod(metadata.typmod);
        }
        let kind = match (metadata.class, metadata.extension.as_deref(), metadata.name.as_str()) {
            _ if element.is_some() && component_types[0].has_binary_codec() => Kind::Array,
            ('e', ..) => Kind::Enum,
            ('b', Some("citext"), "citext") => Kind::Citext,
            _ => Kind::Opaque,
        };
        let mut labels: Vec<Label> = (metadata.labels.iter())
            .map(|entry| Label {
                text: entry.label.clone(),
                oid: entry.oid,
                sort_key: encode_ordered_f32(entry.sort_order),
                xmin: entry.xmin,
            })
            .collect();
        labels.sort();
        Type(Arc::new(TypeDescriptor {
            kind,
            oid: metadata.oid,
            array_oid: metadata.array_oid,
            typmod: metadata.typmod,
            size: metadata.size,
            name: element
                .map_or_else(|| metadata.name.clone(), |entry| format!("{}[]", entry.name)),
            domain: None,
            is_composite: metadata.class == 'c',
            has_send_function: metadata.has_send_function
                && component_types.iter().all(Type::has_send_function),
            has_mutable_output: metadata.has_mutable_output,
            locale: Locale::default(),
            component_types,
            labels,
            ddl_marker: metadata.ddl_marker.clone(),
        }))
    }
}
