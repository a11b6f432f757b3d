//! Types casts, and resolves the names of their types.

use outrigger_pg::{ClientError, SqlState};
use outrigger_value::{Expr, Kind, Type};

use super::checker::TypeChecker;
use crate::error::{Result, make_unsupported_error};
use crate::syntax::TypeName;

impl TypeChecker<'_> {
    pub(super) fn cast_value(&mut self, value: Expr, target_type: &Type) -> Result<Expr> {
        let source_type = value.get_result_type();
        self.record_cast(source_type, target_type);
        if self.session.is_none()
            && source_type.get_kind() == Kind::Opaque
            && target_type.get_kind().is_string()
        {
            return Err(make_unsupported_error(format!(
                "a cast from {source_type} to {target_type} in an index"
            )));
        }
        let needs_collation =
            target_type.get_kind().is_string() && !source_type.get_kind().is_string();
        Ok(match self.text_type.filter(|_| needs_collation && value.has_column_reference()) {
            Some(text_type) => value.cast_in_database(target_type, text_type)?,
            None => value.cast_to(target_type)?,
        })
    }

    /// The type, or for an array the element type, that `name` means.
    pub(super) fn resolve_type(&mut self, name: &TypeName) -> Result<Type> {
        if let Some(builtin) = &name.builtin {
            return Ok(builtin.clone());
        }
        let has_name = |ty: &Type| ty.get_name() == name.name && name.modifiers.is_empty();
        let user_defined_types =
            self.list_column_types().filter(|ty| Type::from_oid(ty.get_oid()).is_none());
        let candidates = Vec::from_iter(user_defined_types.filter(has_name));
        let error = match name.schema {
            None if !candidates.is_empty() => {
                let message = format!("search_path does not resolve {name} to the column's type");
                ClientError::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                    .with_hint("Qualify the type with its schema, or omit the cast.")
            }
            _ => make_unsupported_error(format!("a cast to {name}")),
        };
        candidates.into_iter().find(|ty| self.is_type_named(ty, name)).ok_or(error)
    }

    /// Whether `name`, in a cast, means `ty`, which has that name in some schema.
    fn is_type_named(&mut self, ty: &Type, name: &TypeName) -> bool {
        let Some(session) = self.session else { return true };
        let Some(schema) = session.get_schema(ty) else { return true };
        if let Some(explicit_schema) = &name.schema {
            return explicit_schema == schema;
        }
        self.dependencies.settings.insert("search_path");
        session.resolve_type_schema(&name.name, schema) == Some(schema)
    }

    /// Records the settings that a cast from `source_type` to `target_type` depends on.
    fn record_cast(&mut self, source_type: &Type, target_type: &Type) {
        let target_element_type = target_type.get_element_type().unwrap_or(target_type);
        if target_element_type.get_kind().is_string()
            && !self.dependencies.formatted_types.contains(source_type)
        {
            self.dependencies.formatted_types.push(source_type.clone());
        }
        if [source_type.get_element_type().unwrap_or(source_type), target_element_type]
            .iter()
            .any(|ty| ty.get_kind() == Kind::TimestampTz)
        {
            self.dependencies.settings.insert("timezone");
        }
        if target_type.get_element_type().is_some() {
            self.dependencies.settings.insert("array_nulls");
        }
    }
}
