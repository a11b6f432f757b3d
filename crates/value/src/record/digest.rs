//! The JSON form of a type, which the followers of a pair hash to verify that they build the same
//! documents.

use serde_json::{Value, json};

use super::v1::{CaseMapRecord, KindRecord, LabelRecord, LocaleRecord};
use crate::Type;

impl Type {
    /// Any difference from an earlier release, in the names or the order of the fields too, makes a
    /// rolling upgrade reindex every search index. So it has the fields of format 1, and no more.
    pub fn to_digest_json(&self) -> Value {
        let Type(descriptor) = self;
        json!({
            "kind": KindRecord::from(descriptor.kind),
            "oid": descriptor.oid.0,
            "array_oid": descriptor.array_oid.0,
            "typmod": descriptor.typmod,
            "size": descriptor.size,
            "name": descriptor.name,
            "domain": descriptor.domain.as_ref().map(|(oid, name)| (oid.0, name)),
            "composite": descriptor.is_composite,
            "has_send_function": descriptor.has_send_function,
            "locale": LocaleRecord::<CaseMapRecord>::from(&descriptor.locale),
            "parts": Vec::from_iter(descriptor.component_types.iter().map(Type::to_digest_json)),
            "labels": Vec::from_iter(descriptor.labels.iter().map(LabelRecord::from)),
            "trace": descriptor.ddl_marker,
        })
    }
}
