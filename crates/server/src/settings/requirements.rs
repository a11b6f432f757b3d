//! Refuses a statement whose answer depends on a setting that cannot be honoured.

use outrigger_query::{Lookup, ResultColumn, SessionDependencies};
use outrigger_value::{Kind, Type};

use super::parse;
use super::values::Settings;
use crate::refusal::Result;

const DATETIME_KINDS: &[Kind] = &[Kind::Date, Kind::Timestamp, Kind::TimestampTz];

impl Settings {
    /// Called before planning, which could fail with a misleading error under a wrong path.
    pub fn check_search_path(&self, lookup: &Lookup) -> Result<()> {
        if self.unsupported_names.contains("search_path") && lookup.needs_search_path() {
            return Err(self.inherited_settings.build_unsupported_error("search_path"));
        }
        Ok(())
    }

    /// A lookup is refused under any unhonoured setting that [`Settings::check_statement`] does
    /// not cover for parameters.
    pub fn check_lookup(
        &self,
        columns: &[ResultColumn],
        dependencies: &SessionDependencies,
    ) -> Result<()> {
        let is_required = |name: &&String| match name.as_str() {
            "bytea_output" | "extra_float_digits" | "intervalstyle" | "search_path" => false,
            "default_transaction_isolation" => self.isolation.is_none(),
            _ => true,
        };
        match self.unsupported_names.iter().find(is_required) {
            Some(name) => Err(self.inherited_settings.build_unsupported_error(name)),
            None => self.check_statement(columns, dependencies),
        }
    }

    /// Checks the settings that the statement's expressions and result `columns` depend on.
    pub fn check_statement(
        &self,
        columns: &[ResultColumn],
        dependencies: &SessionDependencies,
    ) -> Result<()> {
        let formatted_types =
            || columns.iter().map(|column| &column.ty).chain(&dependencies.formatted_types);
        let formats_any_kind = |kinds| formatted_types().any(|ty| can_contain_kind(ty, kinds));
        let is_required = |name: &&String| match name.as_str() {
            name if dependencies.settings.contains(name) => true,
            "bytea_output" => formats_any_kind(&[Kind::Bytea]),
            "datestyle" => formats_any_kind(DATETIME_KINDS),
            "extra_float_digits" => formats_any_kind(&[Kind::Float4, Kind::Float8]),
            "intervalstyle" => formats_any_kind(&[Kind::Interval]),
            "timezone" => formats_any_kind(&[Kind::TimestampTz]),
            _ => false,
        };
        if let Some(name) = self.unsupported_names.iter().find(is_required) {
            return Err(self.inherited_settings.build_unsupported_error(name));
        }
        if let Some(style) = self.values.get("intervalstyle")
            && style != "postgres"
            && formats_any_kind(&[Kind::Interval])
        {
            return Err(parse::build_unsupported_value_error("IntervalStyle", style, "postgres")
                .with_hint("SET IntervalStyle = 'postgres' for this session."));
        }
        Ok(dependencies.formatted_types.iter().try_for_each(|ty| ty.require_text(&self.style))?)
    }

    /// Fails if formatting `columns` needs time zone rules that are not measured yet.
    pub fn require_zone_rules(&self, columns: &[ResultColumn]) -> Result<()> {
        let is_timestamptz =
            |ty: &Type| ty.get_element_type().unwrap_or(ty).get_kind() == Kind::TimestampTz;
        if columns.iter().any(|column| is_timestamptz(&column.ty)) {
            self.style.zone.require_rules()?;
        }
        Ok(())
    }
}

/// `void`, which has no text, is the only opaque type without an array type or components.
fn can_contain_kind(ty: &Type, kinds: &[Kind]) -> bool {
    let ty = ty.get_element_type().unwrap_or(ty);
    let is_void = || ty.get_array_oid().0 == 0 && !ty.has_component_types();
    kinds.contains(&ty.get_kind()) || (ty.get_kind() == Kind::Opaque && !is_void())
}
