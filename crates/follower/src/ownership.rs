//! Keeps a follower from taking the slot and the publication of another that has the same `name`.

use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::TableName;
use outrigger_source::SqlConnection;

use crate::Options;
use crate::error::{FollowError, Result};

const OTHER_INSTANCE_REMEDY: &str =
    "use another --name, or run `outrigger teardown` if that follower is permanently removed";

/// `tables` are those that the indexes file names.
pub async fn check_ownership(
    options: &Options,
    sql: &SqlConnection,
    tables: &[TableName],
    has_slot: bool,
    has_checkpoint: bool,
) -> Result<()> {
    // With no slot and no checkpoint, this follower can neither take nor resume another's slot.
    if !has_slot && !has_checkpoint {
        return Ok(());
    }
    let name = &options.slot;
    let reason = match sql.read_instance(name).await?.instance {
        Some(owner) if owner.is_same_follower(&options.instance) => return Ok(()),
        Some(owner) => format!("the slot and the publication {name} belong to {owner}"),
        None if has_checkpoint => return Ok(()),
        // No instance is recorded if another role owns the publication.
        None => {
            let published_tables = sql.list_publication_tables(name).await?;
            let Some(undeclared_table) =
                published_tables.iter().find(|table| !tables.contains(table))
            else {
                return Ok(());
            };
            format!(
                "the slot {name} seems to be another follower's: this data directory is new, and \
                 the publication holds {undeclared_table}, which the indexes file does not name"
            )
        }
    };
    Err(FollowError::OtherInstance(Diagnostic::new(reason, OTHER_INSTANCE_REMEDY)))
}
