//! The properties of a read view that the freshness rules depend on.

use std::sync::Arc;

use outrigger_index::metadata::Metadata;
use outrigger_pg::names::TableName;
use outrigger_pg::position::{Lsn, Xid};

use super::catalog_version::CatalogVersion;

/// A snapshot of the store at a commit boundary.
pub trait ViewMetadata {
    fn get_metadata(&self) -> &Arc<Metadata>;
    fn get_position(&self) -> Lsn;
    /// `None` until the catalog has been read in this session.
    fn get_catalog_version(&self) -> Option<&Arc<CatalogVersion>>;

    /// Whether all of the metadata derives from one catalog snapshot.
    fn is_reconciled(&self) -> bool {
        self.get_catalog_version().is_some_and(|version| version.is_complete)
    }
}

/// How a view differs from the one before it, besides its position and metadata.
#[derive(Debug, Default)]
pub struct ViewChanges {
    pub xids: Vec<Xid>,
    /// Tables that had a Relation message.
    pub unvalidated_tables: Vec<TableName>,
    /// Whether the view adds rows to a table whose DDL can occur with no Relation message.
    pub has_unsignaled_ddl_rows: bool,
    /// Whether one of `xids` may have run DDL after it wrote its rows.
    pub may_have_ddl: bool,
}

/// The sequence number of a view, in order of publication.
pub(super) type ViewSequence = u64;
