//! What one connection caches from its catalog queries.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::SystemTime;

use outrigger_index::catalog::Fingerprint;
use outrigger_pg::Oid;
use outrigger_value::CaseMap;
use parking_lot::Mutex;

use crate::watched_objects::WatchedObjects;

#[derive(Default)]
pub(crate) struct CatalogCache {
    pub last_probe: Mutex<Option<CachedProbe>>,
    /// The measured case map of each collation, whose behaviour is fixed for a given oid.
    pub case_maps: Mutex<HashMap<Oid, Option<CaseMap>>>,
    /// The `lc_monetary` that a new session would have had when this connection first read it.
    pub default_monetary_locale: OnceLock<String>,
}

/// The result of a freshness probe. While `snapshot` is unchanged, no transaction has committed, so
/// `hash_total` is valid. While that and `config_load_time` are unchanged, `fingerprint` is valid.
pub(crate) struct CachedProbe {
    pub watched_objects: WatchedObjects,
    pub snapshot: String,
    pub hash_total: String,
    pub config_load_time: SystemTime,
    pub fingerprint: Fingerprint,
}
