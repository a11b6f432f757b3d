//! A followed table with all of its partitions.

use super::rows::{Generated, PublicationRow, RelationKind, RelationRow};

/// A table and its partitions, with the properties of the source that decide whether they can be
/// followed.
pub(super) struct PartitionTree<'a> {
    pub root: &'a RelationRow,
    /// Includes `root`.
    pub members: &'a [RelationRow],
    pub publication: Option<&'a PublicationRow>,
    pub role: &'a str,
    pub encoding: &'a str,
    pub server_version: u32,
}

impl PartitionTree<'_> {
    pub fn iter_leaves(&self) -> impl Iterator<Item = &RelationRow> {
        self.members.iter().filter(|member| member.kind != RelationKind::Partitioned)
    }

    /// Whether the stream includes such a column. If the publication does not exist yet, it will be
    /// created with stored generated columns where the server supports that.
    pub fn is_streamed(&self, generated: Generated) -> bool {
        match (generated, self.publication) {
            (Generated::No, _) => true,
            (Generated::Stored, Some(publication)) => publication.publishes_generated_columns,
            (Generated::Stored, None) => self.server_version >= 180000,
            (Generated::Virtual, _) => false,
        }
    }
}
