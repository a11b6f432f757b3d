//! Records which follower a slot and its publication belong to.
//!
//! A slot cannot store application data, so the record is the comment on the publication. Only the
//! publication's owner can write it.

use outrigger_apply::instance::Instance;
use outrigger_pg::names::quote_identifier;
use postgres_protocol::escape::escape_literal;

use super::SqlConnection;
use crate::error::SourceError;

const COMMENT_PREFIX: &str = "Outrigger instance ";

const PUBLICATION_COMMENT_QUERY: &str = "
    SELECT (SELECT description FROM pg_description WHERE objoid = p.oid AND classoid = p.tableoid),
        pg_has_role(pubowner, 'USAGE')
    FROM pg_publication p WHERE pubname = $1::text::name";

/// The follower instance that the comment on a publication records.
#[derive(Debug, Default)]
pub struct InstanceRecord {
    pub instance: Option<Instance>,
    /// False if another role owns the publication, or someone else has commented on it.
    pub is_writable: bool,
}

impl SqlConnection {
    pub async fn read_instance(&self, publication: &str) -> Result<InstanceRecord, SourceError> {
        let Some(row) = self.query_rows(PUBLICATION_COMMENT_QUERY, &[&publication]).await?.pop()
        else {
            return Ok(InstanceRecord::default());
        };
        let (comment, is_owned): (Option<&str>, bool) = (row.try_get(0)?, row.try_get(1)?);
        let instance =
            comment.and_then(|text| serde_json::from_str(text.strip_prefix(COMMENT_PREFIX)?).ok());
        let is_writable = is_owned && (comment.is_none() || instance.is_some());
        Ok(InstanceRecord { instance, is_writable })
    }

    /// Does nothing if `instance` is recorded already, or the record cannot be written.
    pub async fn write_instance(
        &self,
        publication: &str,
        instance: &Instance,
    ) -> Result<(), SourceError> {
        let record = self.read_instance(publication).await?;
        if !record.is_writable || record.instance.as_ref() == Some(instance) {
            return Ok(());
        }
        let comment = escape_literal(&format!("{COMMENT_PREFIX}{}", serde_json::json!(instance)));
        let name = quote_identifier(publication);
        self.execute_write(&format!("COMMENT ON PUBLICATION {name} IS {comment}")).await
    }
}
