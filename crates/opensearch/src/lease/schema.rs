//! The `outrigger` schema on the source, from the files in `migrations/`.
//!
//! Each file inserts its own version into `outrigger.migrations`, so a manually applied schema
//! has a history too. A follower adds the checksums.

use outrigger_index::search::compute_digest;
use outrigger_pg::SqlState;
use outrigger_source::SqlConnection;
use tracing::info;

use crate::error::{DeliverError, Result};

/// In the order of their versions, from 1. A file that has been released never changes.
const MIGRATIONS: &[&str] = &[
    include_str!("../../../../migrations/0001_history.sql"),
    include_str!("../../../../migrations/0002_leases.sql"),
];

/// Begins a transaction that no other follower's overlaps. The key is "outrigge" in ASCII.
const BEGIN_EXCLUSIVE_SQL: &str = "BEGIN; SELECT pg_advisory_xact_lock(8031453519459657573)";

pub async fn apply_migrations(connection: &SqlConnection) -> Result<()> {
    let client = connection.get_client();
    let migration_loop = async {
        loop {
            client.batch_execute(BEGIN_EXCLUSIVE_SQL).await?;
            let next = MIGRATIONS.get(count_applied_migrations(connection).await?);
            if let Some(migration) = next {
                client.batch_execute(migration).await?;
            }
            let checksums = Vec::from_iter(MIGRATIONS.iter().copied().map(compute_checksum));
            let checksum_update = "UPDATE outrigger.migrations SET checksum = ($1::text[])[version] \
                         WHERE checksum IS NULL";
            client.execute(checksum_update, &[&checksums]).await?;
            client.batch_execute("COMMIT").await?;
            match next {
                Some(_) => info!("applied a migration to the schema outrigger"),
                None => return check_schema(connection).await,
            }
        }
    };
    match migration_loop.await {
        Ok(()) => Ok(()),
        Err(error) => Err(add_privilege_remedy(connection, error).await),
    }
}

/// Checks that `apply_migrations` would succeed. Changes nothing.
pub async fn check_schema(connection: &SqlConnection) -> Result<()> {
    let is_current = match count_applied_migrations(connection).await {
        Ok(count) => count == MIGRATIONS.len(),
        Err(error) => return Err(add_privilege_remedy(connection, error).await),
    };
    let allowed = if is_current {
        "SELECT bool_and(has_table_privilege(t, p)) FROM (VALUES ('outrigger.leases', 'SELECT'), \
         ('outrigger.leases', 'INSERT'), ('outrigger.leases', 'UPDATE'), \
         ('outrigger.migrations', 'UPDATE')) AS needed (t, p)"
    } else {
        "SELECT coalesce(has_schema_privilege(to_regnamespace('outrigger'), 'CREATE'), \
         has_database_privilege(current_database(), 'CREATE'))"
    };
    let allowed: bool = connection.get_client().query_one(allowed, &[]).await?.try_get(0)?;
    if allowed { Ok(()) } else { Err(describe_missing_privileges(connection).await?) }
}

pub async fn has_table(connection: &SqlConnection, name: &str) -> Result<bool> {
    // Unlike a cast to regclass, this sees at once what another follower has just committed.
    let exists = "SELECT FROM pg_tables WHERE schemaname = 'outrigger' AND tablename = $1::text";
    Ok(connection.get_client().query_opt(exists, &[&name]).await?.is_some())
}

/// Drops the schema, unless a group uses it, it has other objects, or the role does not own it.
pub async fn drop_if_unused(connection: &SqlConnection) -> Result<()> {
    let statement = "DO $$ BEGIN \
        LOCK outrigger.leases; \
        IF NOT EXISTS (SELECT FROM outrigger.leases) THEN \
            DROP TABLE outrigger.leases, outrigger.migrations; DROP SCHEMA outrigger; \
        END IF; \
        EXCEPTION WHEN insufficient_privilege OR dependent_objects_still_exist THEN NULL; END $$";
    Ok(connection.get_client().batch_execute(statement).await?)
}

/// Fails unless the applied migrations are a prefix of `MIGRATIONS`.
async fn count_applied_migrations(connection: &SqlConnection) -> Result<usize> {
    if !has_table(connection, "migrations").await? {
        return Ok(0);
    }
    let versions = "SELECT version, checksum FROM outrigger.migrations ORDER BY version";
    let rows = connection.get_client().query(versions, &[]).await?;
    let newest: i32 = rows.last().map_or(Ok(0), |row| row.try_get(0))?;
    if newest > MIGRATIONS.len() as i32 {
        return Err(DeliverError::new_blocked(
            format!(
                "the schema outrigger has version {newest}, and this release knows up to {}",
                MIGRATIONS.len()
            ),
            "run the newer release that migrated it",
        ));
    }
    let history = rows.iter().map(|row| row.try_get(1)).collect::<Result<Vec<_>, _>>()?;
    let has_expected_checksum = |(checksum, &migration): (&Option<String>, _)| {
        checksum.as_ref().is_none_or(|checksum| *checksum == compute_checksum(migration))
    };
    if newest != history.len() as i32 || !history.iter().zip(MIGRATIONS).all(has_expected_checksum)
    {
        return Err(DeliverError::new_blocked(
            "the history in outrigger.migrations has a gap or a checksum that is not this release's",
            "stop every follower of this database that has a `lease_group`, and run DROP TABLE IF \
             EXISTS outrigger.leases, outrigger.migrations; the followers create both again",
        ));
    }
    Ok(history.len())
}

/// A checkout may have changed the line ends.
fn compute_checksum(migration: &str) -> String {
    compute_digest(migration.replace("\r\n", "\n").as_bytes())
}

/// Replaces a permission error with one whose remedy has the necessary statements.
async fn add_privilege_remedy(connection: &SqlConnection, error: DeliverError) -> DeliverError {
    let denied_code = Some(SqlState::INSUFFICIENT_PRIVILEGE);
    match error {
        DeliverError::Source(error) if error.get_sqlstate() == denied_code => {
            describe_missing_privileges(connection).await.unwrap_or_else(|error| error)
        }
        other => other,
    }
}

async fn describe_missing_privileges(connection: &SqlConnection) -> Result<DeliverError> {
    // A migration that was denied_code has left its transaction aborted.
    connection.get_client().batch_execute("ROLLBACK").await?;
    let query = "SELECT quote_ident(current_user), to_regnamespace('outrigger') IS NOT NULL";
    let row = connection.get_client().query_one(query, &[]).await?;
    let (role, has_schema): (&str, bool) = (row.try_get(0)?, row.try_get(1)?);
    let table_grant =
        format!("GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA outrigger TO {role}");
    let statements = if !has_schema {
        format!("CREATE SCHEMA outrigger AUTHORIZATION {role}")
    } else if has_table(connection, "leases").await? {
        format!("GRANT USAGE ON SCHEMA outrigger TO {role}; {table_grant}")
    } else {
        format!("GRANT USAGE, CREATE ON SCHEMA outrigger TO {role}; {table_grant}")
    };
    Ok(DeliverError::new_blocked(
        format!(
            "the role {role} may not create or use the schema outrigger, which holds the lease"
        ),
        format!("as an administrator: {statements}"),
    ))
}
