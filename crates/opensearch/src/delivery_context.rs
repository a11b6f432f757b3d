//! What the tasks of delivery share.

use std::collections::HashMap;
use std::sync::Arc;

use outrigger_apply::status::LeaseStatus;
use outrigger_index::definition::IndexDefinition;
use outrigger_index::metadata::Metadata;
use outrigger_query::SearchOptions;
use outrigger_store::{Store, ViewRegistry};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::cluster::Cluster;
use crate::error::Result;
use crate::machine::LeaseTerm;
use crate::options::Options;
use crate::progress::SharedProgress;

pub struct DeliveryContext {
    pub options: Options,
    pub store: Store,
    pub view_registry: Arc<ViewRegistry>,
    pub cluster: Cluster,
    pub lease: watch::Sender<LeaseState>,
    pub shutdown_token: CancellationToken,
    /// By index name.
    parsed_definitions: Mutex<HashMap<String, ParsedDefinition>>,
}

/// A definition's text, and the result of parsing it.
type ParsedDefinition = (String, Option<Arc<SearchOptions>>);

pub struct LeaseState {
    /// `None` on a standby.
    pub term: Option<LeaseTerm>,
    /// A standby reads it from the lease row. The holder updates it, and writes it there.
    pub progress: SharedProgress,
    /// `None` without a lease group.
    pub status: Option<LeaseStatus>,
}

impl DeliveryContext {
    pub fn new(options: Options, store: Store, view_registry: Arc<ViewRegistry>) -> Result<Self> {
        let status = options
            .get_lease_group()
            .map(|group| LeaseStatus { group: group.into(), ..LeaseStatus::default() });
        let term = status.is_none().then_some(LeaseTerm::WITHOUT_LEASE);
        Ok(DeliveryContext {
            cluster: Cluster::new(&options)?,
            lease: watch::Sender::new(LeaseState { term, progress: SharedProgress::new(), status }),
            shutdown_token: CancellationToken::new(),
            parsed_definitions: Mutex::default(),
            options,
            store,
            view_registry,
        })
    }

    pub fn is_standby(&self) -> bool {
        self.lease.borrow().term.is_none()
    }

    /// `None` unless `definition` declares a search index. Each definition is parsed once.
    pub fn get_search_options(&self, definition: &IndexDefinition) -> Option<Arc<SearchOptions>> {
        let mut parsed_definitions = self.parsed_definitions.lock();
        if let Some((_, options)) =
            parsed_definitions.get(&definition.name).filter(|(text, _)| *text == definition.text)
        {
            return options.clone();
        }
        let options = SearchOptions::from_definition(definition).map(Arc::new);
        parsed_definitions
            .insert(definition.name.clone(), (definition.text.clone(), options.clone()));
        options
    }

    pub fn find_search_index<'a>(
        &self,
        metadata: &'a Metadata,
        name: &str,
    ) -> Option<(&'a IndexDefinition, Arc<SearchOptions>)> {
        let definition = metadata.schema.iter_definitions().find(|it| it.name == name)?;
        Some((definition, self.get_search_options(definition)?))
    }

    pub fn compute_memory_per_index(&self, metadata: &Metadata) -> usize {
        let indexes = metadata.schema.tables.iter().flat_map(|table| table.iter_search_indexes());
        self.options.memory_bytes / indexes.count().max(1)
    }
}
