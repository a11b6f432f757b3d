//! Maintains the publication: it lists the followed tables with no row filter or column list, and
//! publishes all four operations by leaf partition.
//!
//! Each transaction locks at most one table, so it never holds one of the application's locks
//! while it waits for another, and cannot be part of a deadlock. Adding or dropping a partitioned
//! table locks none of its partitions.

mod plan;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use outrigger_pg::Oid;
use outrigger_pg::SqlState;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::{TableName, quote_identifier};

use self::plan::{
    PublicationPlan, PublicationState, TableAddition, TableRemoval, build_privilege_diagnostic,
    build_privilege_error,
};
use super::{SET_MIN_LOCK_TIMEOUT, SqlConnection, TableLock, describe_wait, split_table_names};
use crate::error::SourceError;

/// Reads and writes do not conflict with the lock that publishing takes. Autovacuum does, and is
/// cancelled only by a transaction that has waited for `deadlock_timeout`, one second by default.
const SET_LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '1500ms';";
/// For dropping a table whose writes fail. It leaves time for the fallback,
/// `KEYLESS_OPERATIONS_OPTION`, within two seconds of the loss of the table's key.
const SET_URGENT_LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '1100ms';";
/// After this long, one call starts no further wait for a lock.
const TOTAL_LOCK_TIMEOUT: Duration = Duration::from_secs(3);
const DROP_RETRY_INTERVAL: Duration = Duration::from_millis(200);

const KEYLESS_OPERATIONS_OPTION: &str = "publish = 'insert, truncate'";

impl SqlConnection {
    /// Creates or repairs the publication, adds `tables_to_add`, and drops the tables in neither
    /// list.
    ///
    /// Changes nothing unless the role may do all of it. A table that is locked is left for
    /// [`SqlConnection::extend_publication`] or [`SqlConnection::trim_publication`].
    pub async fn publish_tables(
        &self,
        publication: &str,
        tables_to_add: &[TableName],
        tables_to_keep: &[TableName],
    ) -> Result<(), SourceError> {
        let plan =
            self.plan_changes(publication, tables_to_add, tables_to_keep, &HashSet::new()).await?;
        plan.check_privileges()?;
        let mut results = self.repair_publication(&plan).await?;
        let additions = plan.additions.iter().filter(|addition| addition.is_publishable);
        results.extend(
            self.write_each_without_waiting(additions.map(|addition| &addition.statement)).await,
        );
        results.into_iter().filter(|result| !is_lock_timeout(result)).collect()
    }

    /// Creates or repairs the publication, and drops the tables whose writes fail and those that
    /// are not in `tables_to_keep`. A table that the role could not add back is dropped only if it
    /// is in `followed_oids`.
    pub async fn trim_publication(
        &self,
        publication: &str,
        tables_to_keep: &[TableName],
        followed_oids: &HashSet<Oid>,
    ) -> Result<(), SourceError> {
        let plan = self.plan_changes(publication, &[], tables_to_keep, followed_oids).await?;
        let results = self.repair_publication(&plan).await?;
        plan.check_privileges()?;
        results.into_iter().collect()
    }

    /// Adds as many of `tables_to_add` as it can, and returns each of the others with its cause.
    pub async fn extend_publication(
        &self,
        publication: &str,
        tables_to_add: &[TableName],
        tables_to_keep: &[TableName],
    ) -> Result<Vec<(TableName, Diagnostic)>, SourceError> {
        let plan =
            self.plan_changes(publication, tables_to_add, tables_to_keep, &HashSet::new()).await?;
        let removals = self.repair_publication(&plan).await?;
        if plan.additions.is_empty() {
            // Every table is listed, so the cause is a pending removal, such as that of a leaf with
            // a row filter.
            plan.check_privileges()?;
            return removals.into_iter().collect::<WriteResult>().map(|()| Vec::new());
        }
        let (additions, rejected_additions): (Vec<_>, Vec<_>) = plan
            .additions
            .iter()
            .partition(|addition| addition.is_permitted && addition.is_publishable);
        let diagnostic = plan.describe_for_administrator();
        let mut failures = Vec::from_iter(
            rejected_additions.iter().map(|addition| (addition.table.clone(), diagnostic.clone())),
        );
        let results =
            self.write_each_without_waiting(additions.iter().map(|addition| &addition.statement));
        let (results, start_time, mut locked_additions) =
            (results.await, Instant::now(), Vec::new());
        for (addition, mut result) in additions.into_iter().zip(results) {
            // After one timeout, leave the other tables for the next call: the caller detects no
            // DDL while this waits.
            let can_wait = locked_additions.is_empty() && start_time.elapsed() < TOTAL_LOCK_TIMEOUT;
            if can_wait && is_lock_timeout(&result) {
                result =
                    self.execute_write(&format!("{SET_LOCK_TIMEOUT}{}", addition.statement)).await;
            }
            match result {
                Ok(()) => {}
                _ if is_lock_timeout(&result) => locked_additions.push(addition),
                Err(error @ SourceError::Server(_)) => {
                    failures.push((addition.table.clone(), error.to_diagnostic()));
                }
                Err(error) => return Err(error),
            }
        }
        if !locked_additions.is_empty() {
            failures.extend(self.describe_locked_tables(&locked_additions).await?);
        }
        Ok(failures)
    }

    /// The missing privilege that would make [`SqlConnection::publish_tables`] fail with these
    /// arguments, if any. Changes nothing.
    pub async fn check_publish_privileges(
        &self,
        publication: &str,
        tables_to_add: &[TableName],
        tables_to_keep: &[TableName],
    ) -> Result<Option<Diagnostic>, SourceError> {
        match self.plan_changes(publication, tables_to_add, tables_to_keep, &HashSet::new()).await {
            Ok(plan) => Ok(plan.check_privileges().err().map(|error| error.to_diagnostic())),
            Err(SourceError::Configuration(diagnostic)) => Ok(Some(diagnostic)),
            Err(error) => Err(error),
        }
    }

    pub async fn has_publication(&self, name: &str) -> Result<bool, SourceError> {
        Ok(self.read_publication_state(name, &[], &[]).await?.existing_publication.is_some())
    }

    /// The tables that the publication `name` lists explicitly.
    pub async fn list_publication_tables(&self, name: &str) -> Result<Vec<TableName>, SourceError> {
        Ok(self
            .read_publication_state(name, &[], &[])
            .await?
            .listed_tables
            .into_iter()
            .map(|table| table.name)
            .collect())
    }

    /// Does nothing if there is no such publication.
    pub async fn drop_publication(&self, name: &str) -> Result<(), SourceError> {
        let statement = format!("DROP PUBLICATION IF EXISTS {};", quote_identifier(name));
        let start_time = Instant::now();
        loop {
            // This locks each table's row of `pg_publication_rel`, as DROP TABLE does.
            let result = self.execute_write(&format!("{SET_MIN_LOCK_TIMEOUT}{statement}")).await;
            if !is_lock_timeout(&result) || start_time.elapsed() > TOTAL_LOCK_TIMEOUT {
                return result.map_err(|error| match error.get_sqlstate() {
                    Some(SqlState::INSUFFICIENT_PRIVILEGE) => {
                        build_privilege_error(build_privilege_diagnostic(name, "drop", &statement))
                    }
                    _ => error,
                });
            }
            tokio::time::sleep(DROP_RETRY_INTERVAL).await;
        }
    }

    /// Runs those of the plan's removals and option changes that the role is permitted to. Returns
    /// the results of the removals that can be retried later, and fails if any other statement
    /// fails.
    async fn repair_publication(
        &self,
        plan: &PublicationPlan,
    ) -> Result<Vec<WriteResult>, SourceError> {
        let urgent_count = plan.removals.partition_point(|removal| removal.breaks_writes);
        let (urgent_removals, other_removals) = plan.removals.split_at(urgent_count);
        if !plan.can_alter && (plan.options_statement.is_some() || !urgent_removals.is_empty()) {
            return Err(build_privilege_error(plan.describe_for_administrator()));
        }
        for TableRemoval { statement, .. } in urgent_removals {
            if let Err(error) =
                self.execute_write(&format!("{SET_URGENT_LOCK_TIMEOUT}{statement}")).await
            {
                // Stop publishing UPDATE and DELETE, which locks no table. The application's writes
                // succeed again, and every index is rebuilt.
                let name = quote_identifier(&plan.publication);
                let restrict_statement =
                    format!("ALTER PUBLICATION {name} SET ({KEYLESS_OPERATIONS_OPTION})");
                self.execute_write(&format!("{SET_URGENT_LOCK_TIMEOUT}{restrict_statement}"))
                    .await?;
                return Err(error);
            }
        }
        let permitted_removals = other_removals.iter().filter(|removal| removal.is_permitted);
        let results = self
            .write_each_without_waiting(permitted_removals.map(|removal| &removal.statement))
            .await;
        if let Some(statement) = &plan.options_statement {
            self.execute_write(&format!("{SET_LOCK_TIMEOUT}{statement}")).await?;
        }
        Ok(results)
    }

    /// Runs each statement in a transaction of its own, all in one round trip and one WAL flush.
    async fn write_each_without_waiting(
        &self,
        statements: impl Iterator<Item = &String>,
    ) -> Vec<WriteResult> {
        let mut batches = Vec::from_iter(
            statements.map(|statement| format!("{SET_MIN_LOCK_TIMEOUT}{statement}")),
        );
        for batch in batches.iter_mut().rev().skip(1) {
            batch.insert_str(0, "SET LOCAL synchronous_commit = off;");
        }
        join_all(batches.iter().map(|batch| self.execute_write(batch))).await
    }

    async fn describe_locked_tables(
        &self,
        additions: &[&TableAddition],
    ) -> Result<Vec<(TableName, Diagnostic)>, SourceError> {
        let oids = Vec::from_iter(additions.iter().map(|addition| addition.oid));
        let holders = self.list_lock_holders(&oids, TableLock::Publish).await?;
        let describe = |TableAddition { table, oid, .. }: &&TableAddition| {
            let holder = holders.iter().find(|holder| holder.relation == Some(*oid));
            let reason = format!("adding {table} to the publication waits for a lock on it");
            (table.clone(), describe_wait(reason, holder))
        };
        Ok(additions.iter().map(describe).collect())
    }

    async fn plan_changes(
        &self,
        publication: &str,
        tables_to_add: &[TableName],
        tables_to_keep: &[TableName],
        followed_oids: &HashSet<Oid>,
    ) -> Result<PublicationPlan, SourceError> {
        let state = self.read_publication_state(publication, tables_to_add, tables_to_keep).await?;
        state.build_plan(
            publication,
            tables_to_add,
            followed_oids,
            self.session_info.server_version,
        )
    }

    async fn read_publication_state(
        &self,
        publication: &str,
        tables_to_add: &[TableName],
        tables_to_keep: &[TableName],
    ) -> Result<PublicationState, SourceError> {
        let (schemas, names) = split_table_names(tables_to_add.iter().chain(tables_to_keep));
        self.query_json(include_str!("publication.sql"), &[&publication, &schemas, &names]).await
    }
}

type WriteResult = Result<(), SourceError>;

fn is_lock_timeout(result: &WriteResult) -> bool {
    result.as_ref().is_err_and(|error| error.get_sqlstate() == Some(SqlState::LOCK_NOT_AVAILABLE))
}
