//! The initial settings of an HTTP request, cached for each schema version.

use std::sync::Arc;
use std::time::Duration;

use outrigger_index::schema::SchemaVersion;
use outrigger_store::ViewRegistry;
use parking_lot::Mutex;

use super::values::Settings;
use crate::refusal::Result;

/// A request cannot SET these, so it does not inherit them.
const FIXED_SETTINGS: [(&str, &str); 6] = [
    ("array_nulls", "on"),
    ("datestyle", "ISO"),
    ("default_transaction_isolation", "read committed"),
    ("intervalstyle", "postgres"),
    ("standard_conforming_strings", "on"),
    ("transform_null_equals", "off"),
];

#[derive(Default)]
pub struct HttpSettingsCache(Mutex<Option<(SchemaVersion, Arc<Settings>)>>);

impl HttpSettingsCache {
    pub fn get_settings(
        &self,
        view_registry: &ViewRegistry,
        max_staleness: Option<Duration>,
    ) -> Result<Arc<Settings>> {
        let (metadata, mut cache_entry) = (view_registry.get_metadata(), self.0.lock());
        if let Some((cached_version, settings)) = &*cache_entry
            && *cached_version == metadata.schema.version
        {
            return Ok(settings.clone());
        }
        let (defaults, zone_registry) =
            (&metadata.defaults, view_registry.time_zones.get_registry());
        let mut settings =
            Settings::new(&defaults.login_role, max_staleness, zone_registry.clone(), defaults);
        FIXED_SETTINGS.iter().try_for_each(|(name, value)| settings.set(name, value))?;
        Ok(cache_entry.insert((metadata.schema.version, Arc::new(settings))).1.clone())
    }
}
