//! The parts of `check` and `teardown` that concern the cluster and the lease.

use outrigger_pg::diagnostic::Diagnostic;
use outrigger_source::SqlConnection;

use crate::cluster::Cluster;
use crate::error::Result;
use crate::index_listing::IndexListing;
use crate::lease::{LeaseRow, schema};
use crate::options::Options;
use crate::progress::{IndexMeta, Owner};
use crate::request::Request;

impl Options {
    /// Checks the URLs and the certificate authorities, without sending a request.
    pub fn validate(&self) -> Result<()> {
        Cluster::new(self).map(drop)
    }
}

/// Returns what would prevent the delivery of `indexes`. Changes nothing.
pub async fn check_delivery(
    options: &Options,
    connection: &SqlConnection,
    indexes: &[String],
) -> Result<Vec<Diagnostic>> {
    let owner = Owner::new(&connection.read_source_id().await?, options);
    let mut failures = Vec::new();
    let cluster_check = async {
        let cluster = Cluster::new(options)?;
        if indexes.is_empty() {
            cluster.check_connection().await?;
        }
        for index in indexes {
            failures.extend(
                IndexListing::new(cluster.list_indexes(index).await?, index, &owner)
                    .ownership_conflict,
            );
        }
        Result::<()>::Ok(())
    };
    let cluster_error = cluster_check.await.err();
    failures.extend(cluster_error);
    if options.lease.is_some() {
        failures.extend(schema::check_schema(connection).await.err());
    }
    Ok(failures.iter().map(|failure| failure.to_diagnostic()).collect())
}

/// The indexes and the lease that `teardown` removes. It removes none while another follower of the
/// group may need them.
pub struct TeardownPlan {
    options: Options,
    cluster: Cluster,
    physical_indexes: Vec<String>,
    has_lease_row: bool,
}

impl TeardownPlan {
    pub async fn find_resources(
        options: Options,
        connection: &SqlConnection,
        indexes: &[String],
    ) -> Result<TeardownPlan> {
        let (cluster, owner) =
            (Cluster::new(&options)?, Owner::new(&connection.read_source_id().await?, &options));
        let mut plan =
            TeardownPlan { options, cluster, physical_indexes: Vec::new(), has_lease_row: false };
        if let Some(lease) = &plan.options.lease
            && schema::has_table(connection, "leases").await?
        {
            // A stopped follower is visible only by its slot.
            let other_slots_query = "SELECT FROM pg_replication_slots WHERE database = current_database() \
                AND starts_with(slot_name, 'outrigger_') AND slot_name <> 'outrigger_' || $1 LIMIT 1";
            if connection
                .get_client()
                .query_opt(other_slots_query, &[&plan.options.follower_name])
                .await?
                .is_some()
            {
                return Ok(plan);
            }
            plan.has_lease_row = LeaseRow::new(connection, lease, &plan.options.follower_name)
                .read_lease()
                .await?
                .is_some();
        }
        // Another data directory's index is removed with its slot. But under another postmaster, this
        // source may be a copy of the one that still feeds that index.
        let start_time = Some(connection.get_postmaster_start_time().await?);
        let is_owned = |meta: &IndexMeta| {
            owner.can_replace(&meta.owner)
                || (owner.has_same_name_as(&meta.owner)
                    && meta.progress.postmaster_start_time == start_time)
        };
        for index in indexes {
            let cluster_indexes = plan.cluster.list_indexes(index).await?;
            let listing =
                IndexListing::with_ownership_test(cluster_indexes, index, &owner, is_owned);
            plan.physical_indexes.extend(listing.iter_owned_indexes().map(|it| it.name.clone()));
        }
        Ok(plan)
    }

    /// One line for each resource.
    pub fn describe_resources(&self) -> impl Iterator<Item = String> {
        let group = self.options.get_lease_group().filter(|_| self.has_lease_row);
        let indexes = self
            .physical_indexes
            .iter()
            .map(|physical_index| format!("the index {physical_index} on the cluster"));
        indexes.chain(group.map(|group| format!("the lease of the group {group}")))
    }

    pub async fn remove_resources(self, connection: &SqlConnection) -> Result<()> {
        for physical_index in &self.physical_indexes {
            self.cluster.execute_request(Request::Delete { index: physical_index.clone() }).await?;
        }
        if let Some(lease) = self.options.lease.as_ref().filter(|_| self.has_lease_row) {
            LeaseRow::new(connection, lease, &self.options.follower_name).delete_lease().await?;
            schema::drop_if_unused(connection).await?;
        }
        Ok(())
    }
}
