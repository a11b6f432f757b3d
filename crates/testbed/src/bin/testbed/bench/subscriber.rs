//! The peer: a native logical subscriber with the same indexes and the fastest durable settings.

use outrigger_testbed::Postgres;

use super::source::{PUBLICATION, Source, start_server, vacuum_and_checkpoint};

/// The name of the subscription, and so of its slot.
pub const SLOT: &str = "subscriber";

pub struct Subscriber {
    pub postgres: Postgres,
    /// The followed tables, with partitioned ones replaced by their leaves.
    leaves: Vec<String>,
    add_keys_sql: String,
}

impl Subscriber {
    pub async fn start(source: &Source) -> Subscriber {
        let builder = Postgres::builder()
            // With this, a load into a table that the transaction truncated writes no WAL.
            .with_setting("wal_level", "minimal")
            .with_setting("max_wal_senders", "0")
            .with_setting("max_locks_per_transaction", "512")
            .with_setting("wal_retrieve_retry_interval", "10ms")
            .with_setting("wal_receiver_status_interval", "1s");
        let postgres = start_server(&source.workload, builder).await;
        let leaves =
            format!("SELECT tablename FROM pg_publication_tables WHERE pubname = '{PUBLICATION}'");
        let leaves =
            source.postgres.query_rows(&leaves).await.into_iter().flatten().flatten().collect();
        let add_keys_sql =
            build_primary_key_statements(&postgres, "'ADD ' || pg_get_constraintdef(oid)").await;
        Subscriber { postgres, leaves, add_keys_sql }
    }

    /// Drops the subscription, indexes, primary keys and rows, as before an initial load.
    pub async fn reset_state(&self, source: &Source) {
        let admin = self.postgres.connect_admin().await;
        admin.run(&format!("DROP SUBSCRIPTION IF EXISTS {SLOT}")).await;
        admin.run(&source.format_drop_indexes()).await;
        admin
            .run(
                &build_primary_key_statements(&self.postgres, "'DROP CONSTRAINT ' || conname")
                    .await,
            )
            .await;
        admin.run(&format!("TRUNCATE {}", self.leaves.join(", "))).await;
        admin.run("CHECKPOINT").await;
    }

    /// Loads with binary COPY and then creates the indexes and the subscription, which is faster
    /// than a subscription's initial table sync.
    pub async fn load_tables(&self, source: &Source) {
        let url = source.postgres.get_url();
        let psql = source.postgres.get_version().build_command("psql");
        let psql = psql.get_program().display();
        let copies = self.leaves.iter().map(|leaf| {
            let read_command =
                format!("'{psql}' -X {url} -c 'COPY {leaf} TO STDOUT (FORMAT binary)'");
            format!(
                "TRUNCATE {leaf}; \
                 COPY {leaf} FROM PROGRAM $${read_command}$$ (FORMAT binary, FREEZE);"
            )
        });
        let admin = self.postgres.connect_admin().await;
        admin
            .run(
                &(copies.collect::<String>()
                    + &self.add_keys_sql
                    + &source.format_create_indexes()),
            )
            .await;
        admin
            .run(&format!(
                "CREATE SUBSCRIPTION {SLOT} CONNECTION '{url}' PUBLICATION {PUBLICATION}
                 WITH (copy_data = false, binary = true, synchronous_commit = off)"
            ))
            .await;
    }

    pub async fn enable_subscription(&self) {
        self.postgres.query_rows(&format!("ALTER SUBSCRIPTION {SLOT} ENABLE")).await;
    }

    /// Disables the subscription and vacuums. The server keeps running, so its cache stays warm.
    pub async fn stop(&self) {
        self.postgres.query_rows(&format!("ALTER SUBSCRIPTION {SLOT} DISABLE")).await;
        vacuum_and_checkpoint(&self.postgres).await;
    }

    /// Returns the size of the tables and their indexes, excluding WAL.
    pub async fn measure_disk_bytes(&self) -> f64 {
        let leaves = self.leaves.join(",");
        let sql = format!(
            "SELECT sum(pg_total_relation_size(t)) FROM unnest('{{{leaves}}}'::regclass[]) t"
        );
        self.postgres.query_value(&sql).await.parse().expect("the query returns a number")
    }
}

/// Builds an `ALTER TABLE` for each primary key. `action` is an SQL expression over `pg_constraint`
/// that yields the subcommand.
async fn build_primary_key_statements(postgres: &Postgres, action: &str) -> String {
    let statements = format!(
        "SELECT coalesce(string_agg(format('ALTER TABLE %s %s;', conrelid::regclass, {action}),
                                    ''), '')
         FROM pg_constraint
         WHERE contype = 'p' AND conparentid = 0 AND connamespace = 'public'::regnamespace"
    );
    postgres.query_value(&statements).await
}
