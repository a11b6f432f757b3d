//! `outrigger_source` without a follower, against the oldest and the newest supported Postgres.

use outrigger_index::catalog::SourceTable;
use outrigger_pg::names::TableName;
use outrigger_source::{Server, Source, SqlConnection};
use outrigger_testbed::{Postgres, Version};

mod catalog;
mod leaf_reads;
mod publication;
mod server;
mod stream;

const SLOT_AND_PUBLICATION_NAME: &str = "outrigger_test";

/// Creates the roles. The defaults of `follower` would corrupt values or fail statements on a
/// connection that did not override them.
const CREATE_ROLES: &str = "
    CREATE ROLE follower LOGIN REPLICATION PASSWORD 'app-secret' IN ROLE app;
    ALTER ROLE follower SET DateStyle = 'SQL, DMY';
    ALTER ROLE follower SET IntervalStyle = iso_8601;
    ALTER ROLE follower SET bytea_output = escape;
    ALTER ROLE follower SET extra_float_digits = 0;
    ALTER ROLE follower SET client_encoding = LATIN1;
    ALTER ROLE follower SET default_transaction_read_only = on;
    ALTER ROLE follower SET statement_timeout = 1;
    ALTER ROLE follower SET lock_timeout = 1;
    CREATE ROLE reader LOGIN PASSWORD 'app-secret'";

struct SourceFixture {
    postgres: Postgres,
    server: Server,
    /// Connected as `follower`, which has the privileges of the tables' owner.
    connection: SqlConnection,
}

impl SourceFixture {
    async fn start(version: Version) -> SourceFixture {
        let builder =
            Postgres::builder().with_version(version).with_setting("timezone", "Asia/Tokyo");
        let builder = builder
            .with_setting("max_prepared_transactions", "2")
            .with_setting("autovacuum", "off");
        let postgres = builder.start().await;
        postgres.connect_admin().await.run(CREATE_ROLES).await;
        let (server, connection) = connect_as_role(&postgres, "follower").await;
        SourceFixture { postgres, server, connection }
    }

    fn is_version_18(&self) -> bool {
        self.postgres.get_version() == Version::V18
    }

    async fn run(&self, sql: &str) {
        self.postgres.run(sql).await;
    }

    async fn run_as_admin(&self, sql: &str) {
        self.postgres.connect_admin().await.run(sql).await;
    }

    /// Connects as `reader`, which has only the privileges that the test grants.
    async fn connect_as_reader(&self) -> SqlConnection {
        connect_as_role(&self.postgres, "reader").await.1
    }

    async fn read_table(&self, name: &str) -> SourceTable {
        read_table(&self.connection, name).await
    }

    async fn publish_tables(&self, tables: &[&str]) {
        self.connection
            .publish_tables(SLOT_AND_PUBLICATION_NAME, &parse_table_names(tables), &[])
            .await
            .unwrap();
    }
}

async fn connect_as_role(postgres: &Postgres, role: &str) -> (Server, SqlConnection) {
    let url = format!("{}?connect_timeout=60&user={role}", postgres.get_url());
    let source = Source::with_environment(Some(&url), []).unwrap();
    source.connect_to_primary().await.unwrap()
}

async fn read_table(connection: &SqlConnection, name: &str) -> SourceTable {
    connection
        .read_catalog(SLOT_AND_PUBLICATION_NAME, &parse_table_names(&[name]))
        .await
        .unwrap()
        .0
        .tables
        .remove(0)
}

/// Parses names of the form `table` or `schema/table`. The default schema is `public`.
fn parse_table_names(tables: &[&str]) -> Vec<TableName> {
    let name_pairs = tables.iter().map(|name| name.split_once('/').unwrap_or(("public", name)));
    name_pairs.map(|(schema, name)| TableName::new(schema, name)).collect()
}
