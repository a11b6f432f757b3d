//! Reads the catalog when it has changed, updates the publication, and polls the slot's state.
//!
//! It has a connection of its own, so that waiting for a lock here never delays a probe.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use outrigger_apply::freshness::CatalogVersion;
use outrigger_apply::reconcile::would_change_tables;
use outrigger_index::catalog::Catalog;
use outrigger_pg::Oid;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::TableName;
use outrigger_source::{CatalogReadInfo, SourceError, SqlConnection};
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::{info, warn};

use super::stream_restart;
use crate::change_filter::ChangeFilter;
use crate::channels::{CatalogRequest, CatalogRequests, CatalogSnapshot, SessionChannels};
use crate::commands::WriterInput;
use crate::context::FollowerContext;
use crate::error::{FollowError, Result, run_with_timeout};
use crate::indexes_file::list_table_names;
use crate::target_schema::IndexBindings;

const SLOT_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A lock or a missing privilege that blocks an index can end with no change of the fingerprint.
const BLOCKED_RETRY_INTERVAL: Duration = Duration::from_secs(2);
const CATALOG_READ_TIMEOUT: Duration = Duration::from_secs(30);
const LABEL_QUERY_TIMEOUT: Duration = Duration::from_secs(10);

struct CatalogReader<'a> {
    context: &'a FollowerContext,
    channels: &'a SessionChannels,
    sql: SqlConnection,
    sequence_number: u64,
    /// The errors of the last attempt to add tables to the publication.
    publish_errors: HashMap<TableName, Diagnostic>,
    /// The tables that the indexes file has named since the publication was last trimmed.
    followed_tables: HashMap<Oid, TableName>,
    /// Its state is whether trimming the publication fails.
    trim_log_filter: ChangeFilter<bool>,
    retry_at: Option<Instant>,
}

pub async fn run(
    context: &FollowerContext,
    channels: &SessionChannels,
    sql: SqlConnection,
    mut requests: CatalogRequests,
) -> Result<()> {
    let mut reader = CatalogReader {
        context,
        channels,
        sql,
        sequence_number: 0,
        publish_errors: HashMap::new(),
        followed_tables: context
            .view_registry
            .get_metadata()
            .iter_tables()
            .map(|(table, state)| (state.oid, table.name.clone()))
            .collect(),
        trim_log_filter: ChangeFilter::new(false, None),
        retry_at: None,
    };
    let mut pending_requests = vec![CatalogRequest::Read(None)];
    loop {
        let step = async {
            let mut read_replies = Vec::new();
            for request in pending_requests.drain(..) {
                match request {
                    CatalogRequest::Read(reply) => read_replies.push(reply),
                    CatalogRequest::CheckLabelRenames(labels, reply) => {
                        let _ = reply.send(reader.may_have_renamed_labels(&labels).await?);
                    }
                }
            }
            if !read_replies.is_empty()
                || reader.retry_at.is_some_and(|retry_at| retry_at <= Instant::now())
            {
                reader.read_catalog(read_replies).await?;
            }
            update_slot_status(context, channels, &reader.sql).await
        };
        run_with_timeout(CATALOG_READ_TIMEOUT, step).await?;
        let _ = timeout(SLOT_CHECK_INTERVAL, requests.recv_many(&mut pending_requests, usize::MAX))
            .await;
    }
}

impl CatalogReader<'_> {
    async fn may_have_renamed_labels(&self, labels: &BTreeSet<Oid>) -> Result<bool> {
        let query = timeout(LABEL_QUERY_TIMEOUT, self.sql.has_renamed_labels(labels));
        let Ok(result) = query.await else { return Ok(true) };
        let result = split_statement_error(result)?;
        Ok(result.inspect_err(|it| info!("cannot check new enum labels: {it}")).unwrap_or(true))
    }

    async fn read_catalog(
        &mut self,
        replies: Vec<Option<oneshot::Sender<Arc<CatalogSnapshot>>>>,
    ) -> Result<()> {
        let options = &self.context.options;
        let statements = self.context.get_statements();
        let tables = list_table_names(&statements);
        let read_at = Instant::now();
        let (catalog, CatalogReadInfo { snapshot_position, watched_objects }) =
            self.sql.read_catalog(&options.slot, &tables).await?;
        let bindings = IndexBindings::new(options, &statements, &catalog);
        let (tables_to_keep, tables_to_add) =
            (bindings.list_published_tables(), bindings.list_unpublished_tables());
        self.sequence_number += 1;
        let mut target = bindings.build_target_schema(&self.publish_errors);
        let metadata = self.context.view_registry.get_metadata();
        let postponed_tables =
            stream_restart::postpone_tables(self.context, &metadata, &mut target);
        let changes_tables = would_change_tables(&metadata, &target);
        let is_matching = !changes_tables
            && *metadata.defaults == target.defaults
            && metadata.schema.declared_indexes == target.declared_indexes;
        let min_lsn = if changes_tables {
            self.channels.write_resume_token(&self.sql, &options.slot).await?
        } else {
            self.channels.request_visible_lsn(&snapshot_position)
        };
        let catalog_snapshot = Arc::new(CatalogSnapshot {
            sequence_number: self.sequence_number,
            watched_objects,
            version: Arc::new(CatalogVersion::new(catalog.fingerprint.clone(), read_at)),
            pg_snapshot: snapshot_position.snapshot,
            target_schema: target,
            matching_metadata: is_matching.then_some(metadata),
            postponed_tables,
            min_lsn,
        });
        self.channels.catalog_snapshot.send_replace(Some(Arc::clone(&catalog_snapshot)));
        self.channels.send_input(WriterInput::Wake);
        for reply in replies.into_iter().flatten() {
            let _ = reply.send(Arc::clone(&catalog_snapshot));
        }

        // Trim first, in a separate transaction: UPDATEs fail on a published table with no key.
        let is_trimmed = self.trim_publication(&tables, &catalog, &tables_to_keep).await?;
        let has_changes = self.extend_publication(&tables_to_add, &tables_to_keep).await?;
        let is_blocked = catalog_snapshot
            .target_schema
            .declared_indexes
            .iter()
            .any(|index| index.blocking_diagnostic.is_some());
        self.retry_at =
            (is_blocked || !is_trimmed).then(|| Instant::now() + BLOCKED_RETRY_INTERVAL);
        if has_changes {
            self.channels.request_catalog_read();
        }
        Ok(())
    }

    /// Returns whether it succeeded.
    async fn trim_publication(
        &mut self,
        declared_tables: &[TableName],
        catalog: &Catalog,
        tables_to_keep: &[TableName],
    ) -> Result<bool> {
        // A table whose declared name resolves to nothing may be renamed back.
        let is_missing =
            |name: &TableName| declared_tables.contains(name) && !tables_to_keep.contains(name);
        let current_oids = HashSet::<Oid>::from_iter(catalog.tables.iter().map(|table| table.oid));
        let former_oids = self
            .followed_tables
            .iter()
            .filter(|(oid, name)| !current_oids.contains(oid) && !is_missing(name));
        let former_oids = HashSet::from_iter(former_oids.map(|(oid, _)| *oid));
        let trim_result =
            self.sql.trim_publication(&self.context.options.slot, tables_to_keep, &former_oids);
        let diagnostic = split_statement_error(trim_result.await)?.err();
        let reason = diagnostic.as_ref().map(|diagnostic| &*diagnostic.reason);
        let is_change =
            self.trim_log_filter.record_change(diagnostic.is_some(), reason, Instant::now());
        match &diagnostic {
            None => self.followed_tables.retain(|oid, _| !former_oids.contains(oid)),
            Some(diagnostic) if is_change => {
                warn!("the publication could not be brought up to date: {diagnostic}");
            }
            Some(_) => {}
        }
        self.followed_tables
            .extend(catalog.tables.iter().map(|table| (table.oid, table.name.clone())));
        Ok(diagnostic.is_none())
    }

    /// Returns whether a table was added or has failed for the first time, which the next
    /// catalog snapshot must show.
    async fn extend_publication(
        &mut self,
        tables_to_add: &[TableName],
        tables_to_keep: &[TableName],
    ) -> Result<bool> {
        let previous_errors = std::mem::take(&mut self.publish_errors);
        if !tables_to_add.is_empty() {
            let extend_result = self
                .sql
                .extend_publication(&self.context.options.slot, tables_to_add, tables_to_keep)
                .await;
            self.publish_errors = match split_statement_error(extend_result)? {
                Ok(failures) => failures.into_iter().collect(),
                Err(diagnostic) => {
                    tables_to_add.iter().map(|table| (table.clone(), diagnostic.clone())).collect()
                }
            };
        }
        let has_failed_again =
            |table| previous_errors.contains_key(table) && self.publish_errors.contains_key(table);
        Ok(!tables_to_add.iter().all(has_failed_again))
    }
}

/// Updates the slot's fields of the status. Fails unless this session's walsender holds the slot.
pub async fn update_slot_status(
    context: &FollowerContext,
    channels: &SessionChannels,
    sql: &SqlConnection,
) -> Result<()> {
    let name = &context.options.slot;
    let slot = sql.read_slot(name).await?.filter(|slot| slot.is_held_by(channels.sender_pid));
    let slot = slot.ok_or(FollowError::WalSenderLost)?;
    let failover_blocker = sql.find_failover_blocker(name).await?;
    let source = &mut context.health.lock().source;
    source.retained_wal_bytes = slot.retained_bytes;
    source.wal_headroom_bytes = slot.headroom_bytes;
    source.failover_ready = failover_blocker.is_none();
    source.failover_reason = failover_blocker;
    Ok(())
}

/// Returns a connection failure as the outer error, and a failed statement as the inner one.
fn split_statement_error<T>(result: Result<T, SourceError>) -> Result<Result<T, Diagnostic>> {
    match result {
        Err(error @ (SourceError::Network(_) | SourceError::Closed)) => Err(error.into()),
        result => Ok(result.map_err(|error| error.to_diagnostic())),
    }
}
