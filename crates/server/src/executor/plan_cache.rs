//! A prepared lookup, and the cache of its plans.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use outrigger_index::metadata::Metadata;
use outrigger_index::schema::SchemaVersion;
use outrigger_pg::{ClientError, Oid, SqlState};
use outrigger_query::{
    Lookup, ParameterizedQuery, Plan, PlanContext, ResultColumn, Scan, Statement,
};
use outrigger_value::budget::{Quota, Reservation, check_budget};
use outrigger_value::{BindZones, Type};
use parking_lot::Mutex;

use super::arguments::Arguments;
use crate::admission::{AdmissionController, IndexLimiter};
use crate::refusal::Result;
use crate::settings::Settings;

/// Enough for two schema versions under two search paths.
const MAX_CACHED_PLANS: usize = 4;
/// A plan up to this size is used, though not cached, when no memory is left.
const MAX_UNCACHED_PLAN_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub struct Query {
    plan_cache: Arc<PlanCache>,
    /// Set if `plan_cache` is that of a template.
    literals: Option<Arc<Literals>>,
}

/// Shared by all sessions that prepare the same text, or texts with the same template.
struct PlanCache {
    lookup: Arc<Lookup>,
    parameter_types: Vec<Oid>,
    /// Newest first.
    plans: Mutex<Vec<Arc<CachedPlan>>>,
}

/// The literals that a template's parameters replace.
struct Literals {
    values: Arguments,
    /// Parsed and planned whenever the template's plan fails, so that errors refer to this text.
    original_sql: String,
    fallback_plan_cache: OnceLock<Result<PlanCache>>,
}

pub struct CachedPlan {
    pub plan: Plan,
    pub description: Arc<LookupDescription>,
    schema_version: SchemaVersion,
    search_path: Arc<[String]>,
    user: String,
    limiter: OnceLock<Arc<IndexLimiter>>,
    _reservation: Reservation,
}

/// The part of a plan that a prepared statement retains after a schema change has replaced the plan.
pub struct LookupDescription {
    pub parameters: Vec<Type>,
    pub columns: Arc<[ResultColumn]>,
    _reservation: Reservation,
}

/// The memory of plans. Sessions share plans, so they count against no connection's quota.
pub struct PlanMemory {
    quota: Arc<Quota>,
    /// The size of the plans that were cached since the statement cache last evicted.
    pub recent_bytes: AtomicUsize,
}

pub struct PlanScope<'a> {
    pub metadata: &'a Metadata,
    pub settings: &'a Settings,
    pub memory: &'a PlanMemory,
}

impl PlanMemory {
    pub fn new(quota: Arc<Quota>) -> PlanMemory {
        PlanMemory { quota, recent_bytes: AtomicUsize::new(0) }
    }
}

impl Query {
    pub fn new(lookup: Arc<Lookup>, parameter_types: &[Oid]) -> Query {
        Query { plan_cache: Arc::new(PlanCache::new(lookup, parameter_types)), literals: None }
    }

    pub fn get_lookup(&self) -> &Lookup {
        &self.plan_cache.lookup
    }

    /// The query of `original_sql`, which shares the plans of this template.
    pub fn with_literals(
        &self,
        parameterized_query: &ParameterizedQuery<'_>,
        original_sql: &str,
    ) -> Query {
        let mut values = Arguments::default();
        for value in &parameterized_query.values {
            values.push(Some(value.as_bytes()), None);
        }
        let original_sql = original_sql.to_owned();
        let literals = Literals { values, original_sql, fallback_plan_cache: OnceLock::new() };
        Query { plan_cache: self.plan_cache.clone(), literals: Some(Arc::new(literals)) }
    }

    pub fn get_plan(&self, scope: &PlanScope<'_>) -> Result<Arc<CachedPlan>> {
        let Some(literals) = &self.literals else { return self.plan_cache.get_plan(scope) };
        // As in Postgres, an invalid literal is reported when the statement is prepared.
        let zones = (&scope.settings.style.zone).into();
        match self.plan_cache.bind_arguments(&literals.values, zones, scope) {
            Ok((cached_plan, _)) => Ok(cached_plan),
            Err(_) => literals.get_fallback_plan_cache()?.get_plan(scope),
        }
    }

    pub fn bind_arguments(
        &self,
        arguments: &Arguments,
        scope: &PlanScope<'_>,
    ) -> Result<(Arc<CachedPlan>, Scan)> {
        let zones = arguments.get_zones(&scope.settings.style.zone);
        let Some(literals) = &self.literals else {
            return self.plan_cache.bind_arguments(arguments, zones, scope);
        };
        if arguments.is_empty()
            && let Ok(bound_plan) = self.plan_cache.bind_arguments(&literals.values, zones, scope)
        {
            return Ok(bound_plan);
        }
        literals.get_fallback_plan_cache()?.bind_arguments(arguments, zones, scope)
    }
}

impl Literals {
    fn get_fallback_plan_cache(&self) -> Result<&PlanCache> {
        check_budget()?;
        let parse_original = || match &outrigger_query::parse(&self.original_sql)?[..] {
            [Statement::Lookup(lookup)] => Ok(PlanCache::new(lookup.clone(), &[])),
            _ => Err(ClientError::new(
                SqlState::INTERNAL_ERROR,
                "the original text of a lookup template is not a lookup",
            )),
        };
        self.fallback_plan_cache.get_or_init(parse_original).as_ref().map_err(ClientError::clone)
    }
}

impl PlanCache {
    fn new(lookup: Arc<Lookup>, parameter_types: &[Oid]) -> PlanCache {
        PlanCache { lookup, parameter_types: parameter_types.into(), plans: Mutex::default() }
    }

    fn bind_arguments(
        &self,
        values: &Arguments,
        zones: BindZones<'_>,
        scope: &PlanScope<'_>,
    ) -> Result<(Arc<CachedPlan>, Scan)> {
        let cached_plan = self.get_plan(scope)?;
        let plan = &cached_plan.plan;
        let input_zone =
            if self.lookup.is_template() { zones.prepare_zone } else { zones.execution_zone };
        let scan =
            values.with_datums(&plan.parameters, input_zone, |datums| plan.bind(datums, zones))?;
        Ok((cached_plan, scan))
    }

    fn get_plan(&self, scope: &PlanScope<'_>) -> Result<Arc<CachedPlan>> {
        let PlanScope { metadata, settings: Settings { user, search_path, .. }, memory } = *scope;
        let is_match = |candidate: &&Arc<CachedPlan>| {
            candidate.is_for_metadata(metadata)
                && candidate.search_path == *search_path
                && candidate.user == *user
        };
        if let Some(cached_plan) = self.plans.lock().iter().find(is_match) {
            return Ok(cached_plan.clone());
        }
        // A pool keeps its statements for ever, so superseded plans would accumulate.
        self.plans.lock().retain(|it| it.schema_version >= metadata.schema.version);
        let parameter_types = &self.parameter_types;
        let plan = self.lookup.build_plan(&PlanContext {
            metadata,
            search_path,
            user,
            parameter_types,
        })?;
        let plan_bytes = plan.estimate_memory_bytes() + user.len() + size_of_val(&**search_path);
        let (mut reservation, is_cacheable) = match memory.quota.reserve(plan_bytes) {
            Ok(reservation) => (reservation, true),
            Err(_) if plan_bytes <= MAX_UNCACHED_PLAN_BYTES => {
                (memory.quota.force_reserve(plan_bytes), false)
            }
            Err(error) => return Err(error.into()),
        };
        let (parameters, columns) = (plan.get_client_parameters().to_vec(), plan.columns.clone());
        let description_bytes = ResultColumn::MEMORY_BYTES * (parameters.len() + columns.len());
        let _reservation = reservation.split_off(description_bytes);
        let cached_plan = Arc::new(CachedPlan {
            plan,
            description: Arc::new(LookupDescription { parameters, columns, _reservation }),
            schema_version: metadata.schema.version,
            search_path: search_path.clone(),
            user: user.clone(),
            limiter: OnceLock::new(),
            _reservation: reservation,
        });
        if is_cacheable {
            memory.recent_bytes.fetch_add(plan_bytes, Relaxed);
            let mut plans = self.plans.lock();
            plans.truncate(MAX_CACHED_PLANS - 1);
            plans.insert(0, cached_plan.clone());
        }
        Ok(cached_plan)
    }
}

impl CachedPlan {
    pub fn is_for_metadata(&self, metadata: &Metadata) -> bool {
        self.schema_version == metadata.schema.version
    }

    /// `None` until the plan has been bound.
    pub fn get_cached_limiter(&self) -> Option<Arc<IndexLimiter>> {
        self.limiter.get().cloned()
    }

    /// Caches the first limiter, because parameter values seldom change which index is used.
    pub fn get_limiter(
        &self,
        admission: &AdmissionController,
        index_name: &str,
    ) -> Arc<IndexLimiter> {
        let cached_limiter = self.limiter.get_or_init(|| admission.get_limiter(index_name));
        if cached_limiter.name == index_name {
            cached_limiter.clone()
        } else {
            admission.get_limiter(index_name)
        }
    }
}
