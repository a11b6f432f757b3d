//! The cache through which sessions share parsed statements and their plans.
//!
//! Pools prepare the same texts on every connection, and some drivers send a Parse message for each
//! execution. Either way a text is parsed and planned once. For drivers that write their values into
//! the text, the cache holds the text's template.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use outrigger_pg::Oid;
use outrigger_value::budget::Quota;
use parking_lot::Mutex;

use super::parsed::{
    Command, MAX_SMALL_STATEMENT_BYTES, ParsedStatement, estimate_statement_bytes,
};
use crate::executor::PlanMemory;
use crate::refusal::Result;

/// Statements that no session uses, and their plans, take up to this fraction of the memory quota.
const CACHE_MEMORY_DIVISOR: usize = 8;
/// Variants of one text, by parameter types.
const MAX_VARIANTS_PER_STATEMENT: usize = 16;

#[derive(Default)]
pub struct StatementCache(Mutex<CacheState>);

#[derive(Default)]
struct CacheState {
    /// Finds a statement for as long as a session or `recent_statements` keeps it.
    by_text: HashMap<String, Vec<Weak<ParsedStatement>>>,
    recent_statements: Vec<Arc<ParsedStatement>>,
    recent_bytes: usize,
}

impl StatementCache {
    pub fn find_statement(
        &self,
        sql: &str,
        parameter_types: &[Oid],
        is_template: bool,
    ) -> Option<Arc<ParsedStatement>> {
        let state = self.0.lock();
        state.by_text.get(sql)?.iter().filter_map(Weak::upgrade).find(|variant| {
            variant.parameter_types == parameter_types && variant.is_template() == is_template
        })
    }

    /// Reserves memory for `command`, which was parsed from `sql`, and caches it if it fits.
    pub fn insert_statement(
        &self,
        sql: &str,
        parameter_types: &[Oid],
        command: Command,
        memory_quota: &Arc<Quota>,
        plan_memory: &PlanMemory,
    ) -> Result<Arc<ParsedStatement>> {
        let size_bytes = estimate_statement_bytes(sql, parameter_types);
        let max_cache_bytes = memory_quota.get_limit() / CACHE_MEMORY_DIVISOR;
        let cache_bytes = self.0.lock().recent_bytes + plan_memory.recent_bytes.load(Relaxed);
        if cache_bytes + size_bytes > max_cache_bytes
            || memory_quota.get_used_amount() + size_bytes > memory_quota.get_limit()
        {
            self.evict_unused(plan_memory);
        }
        let (reservation, is_cacheable) = match memory_quota.reserve(size_bytes) {
            Ok(reservation) => (reservation, size_bytes <= max_cache_bytes),
            // Only the unnamed statement can keep it, since a name needs a further reservation.
            Err(_) if size_bytes <= MAX_SMALL_STATEMENT_BYTES => {
                (memory_quota.force_reserve(size_bytes), false)
            }
            Err(error) => return Err(error.into()),
        };
        let parsed = Arc::new(ParsedStatement::new(command, parameter_types, Some(reservation)));
        if is_cacheable {
            let mut state = self.0.lock();
            let variants = state.by_text.entry(sql.to_owned()).or_default();
            variants.truncate(MAX_VARIANTS_PER_STATEMENT - 1);
            variants.insert(0, Arc::downgrade(&parsed));
            state.recent_statements.push(parsed.clone());
            state.recent_bytes += size_bytes;
        }
        Ok(parsed)
    }

    /// Drops the statements that no session uses.
    pub fn evict_unused(&self, plan_memory: &PlanMemory) {
        let mut state = self.0.lock();
        state.recent_statements.clear();
        state.recent_bytes = 0;
        plan_memory.recent_bytes.store(0, Relaxed);
        state
            .by_text
            .retain(|_, variants| variants.iter().any(|variant| variant.strong_count() > 0));
    }
}
