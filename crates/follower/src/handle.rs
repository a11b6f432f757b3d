//! The interface of a running follower: status, reload and verify.

use std::sync::Arc;
use std::time::Duration;

use outrigger_apply::status::{State, Status};
use outrigger_index::definition::IndexDefinition;
use outrigger_index::metadata::Metadata;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::position::Lsn;
use outrigger_query::IndexStatement;
use outrigger_store::{Failure, ViewRegistry};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::commands::WriterCommand;
use crate::context::FollowerContext;
use crate::error::{FollowError, Result};
use crate::indexes_file::{list_table_names, read_statements};
use crate::status;
use crate::target_schema::IndexBindings;
use crate::verify::{self, VerifyRequest, VerifyResult};

/// How long a reload waits for the writer to apply it. Under a backlog it is applied later.
const RELOAD_APPLY_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct FollowerHandle {
    context: Arc<FollowerContext>,
    reload_lock: Arc<Mutex<()>>,
    /// Serializes calls of `verify`, to limit their memory and their load on the source.
    verify_lock: Arc<Mutex<()>>,
}

/// The names of the indexes that a reload affected.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReloadResult {
    pub added: Vec<String>,
    pub changed: Vec<String>,
    pub dropped: Vec<String>,
}

impl FollowerHandle {
    pub(crate) fn new(context: Arc<FollowerContext>) -> Self {
        FollowerHandle { context, reload_lock: Arc::default(), verify_lock: Arc::default() }
    }

    pub fn get_view_registry(&self) -> Arc<ViewRegistry> {
        Arc::clone(&self.context.view_registry)
    }

    pub fn get_status(&self) -> Status {
        let mut status = status::build_status_with_sizes(&self.context);
        // A lookup or a compaction can find a failure while the session still runs.
        if let Some(Diagnostic { reason, remedy }) =
            self.get_store_failure().map(|it| it.to_diagnostic())
        {
            (status.state, status.reason, status.remedy) =
                (State::Blocked, Some(reason), Some(remedy));
        }
        status
    }

    pub fn get_store_failure(&self) -> Option<Failure> {
        self.context.store.get_failure()
    }

    /// Reads the indexes file again. If anything in it cannot be built, nothing changes.
    pub async fn reload_indexes(&self) -> Result<ReloadResult> {
        let _guard = self.reload_lock.lock().await;
        let options = &self.context.options;
        let statements = read_statements(options)?;
        let (old_definitions, new_definitions) =
            (list_definitions(&self.context.get_statements()), list_definitions(&statements));
        let Some(channels) = self.context.get_channels() else {
            // Dropping indexes needs no catalog, and may be what lets the next session start.
            if new_definitions.len() < old_definitions.len()
                && new_definitions.iter().all(|it| old_definitions.contains(it))
            {
                *self.context.statements.lock() = statements.into();
                // A session may have started meanwhile, with the previous definitions.
                self.context.get_channels().inspect(|channels| channels.request_catalog_read());
                return Ok(ReloadResult::from_definitions(&old_definitions, &new_definitions));
            }
            return Err(FollowError::NotConnected);
        };
        let sql = channels.server.connect_sql().await?;
        let (catalog, _) = sql.read_catalog(&options.slot, &list_table_names(&statements)).await?;
        let bindings = IndexBindings::new(options, &statements, &catalog);
        bindings.validate_new_indexes(&old_definitions)?;
        let unpublished_tables = bindings.list_unpublished_tables();
        if unpublished_tables.iter().any(|table| {
            old_definitions.iter().all(|old_definition| old_definition.table != *table)
        }) && let Some(diagnostic) = sql
            .check_publish_privileges(
                &options.slot,
                &unpublished_tables,
                &bindings.list_published_tables(),
            )
            .await?
        {
            return Err(FollowError::UnsupportedSource(vec![diagnostic]));
        }

        *self.context.statements.lock() = statements.into();
        // A new session may have started meanwhile, with the previous definitions.
        if let Some(channels) = self.context.get_channels() {
            let registration = channels.send_command(Lsn(0), WriterCommand::DeclareIndexes);
            channels.request_catalog_read();
            let is_applied =
                |metadata: &Arc<Metadata>| metadata.schema.iter_definitions().eq(&new_definitions);
            let wait_until_applied = async {
                let _ = registration.await;
                let _ = channels.metadata.subscribe().wait_for(is_applied).await;
            };
            let _ = tokio::time::timeout(RELOAD_APPLY_TIMEOUT, wait_until_applied).await;
        }
        Ok(ReloadResult::from_definitions(&old_definitions, &new_definitions))
    }

    /// Compares stored rows and index entries with the source, at one position.
    pub async fn verify_indexes(
        &self,
        request: VerifyRequest,
        report_progress: impl Fn(f64) + Send + Sync,
    ) -> Result<Vec<VerifyResult>> {
        let _guard = self.verify_lock.lock().await;
        verify::run(&self.context, &request, &report_progress).await
    }
}

fn list_definitions(statements: &[IndexStatement]) -> Vec<IndexDefinition> {
    statements.iter().map(|statement| statement.definition.clone()).collect()
}

impl ReloadResult {
    fn from_definitions(
        old_definitions: &[IndexDefinition],
        new_definitions: &[IndexDefinition],
    ) -> Self {
        let mut result = ReloadResult::default();
        for new in new_definitions {
            match old_definitions.iter().find(|old| old.name == new.name) {
                None => result.added.push(new.name.clone()),
                Some(old) if old != new => result.changed.push(new.name.clone()),
                Some(_) => {}
            }
        }
        let dropped_definitions = old_definitions
            .iter()
            .filter(|old| new_definitions.iter().all(|new| new.name != old.name));
        result.dropped = dropped_definitions.map(|old| old.name.clone()).collect();
        result
    }
}
