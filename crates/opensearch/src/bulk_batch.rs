//! The items of bulk requests.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use outrigger_pg::position::Lsn;

/// The cluster's reason for each rejected item, by the item's index in its batch.
pub type RejectedItems = BTreeMap<usize, String>;

/// Documents and deletes, encoded as the lines of a bulk request.
#[derive(Default)]
pub struct BulkBatch {
    lines: Vec<u8>,
    ids: Vec<u8>,
    items: Vec<ItemLocation>,
    /// Whether an item also replaces a document that has the same version.
    pub replaces_equal_versions: bool,
}

struct ItemLocation {
    line_range: Range<usize>,
    id_range: Range<usize>,
    version: Lsn,
    body_len: usize,
}

pub struct BulkItem<'a> {
    pub id: &'a [u8],
    pub version: Lsn,
    /// Empty for a delete.
    pub body: &'a [u8],
}

impl fmt::Debug for BulkBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.lines).replace('\n', " "))
    }
}

impl BulkBatch {
    /// A batch that deletes the earlier versions of these items' documents.
    ///
    /// Each delete has the item's version minus one, so that a retry of the item is accepted.
    pub fn build_earlier_version_deletes(
        &self,
        item_indexes: impl Iterator<Item = usize>,
    ) -> BulkBatch {
        let mut deletes = BulkBatch { replaces_equal_versions: true, ..BulkBatch::default() };
        for item in item_indexes.map(|index| self.get_item(index)) {
            deletes.push_item(item.id, Lsn(item.version.0.saturating_sub(1)), &[]);
        }
        deletes
    }

    /// An empty `body` deletes the document.
    pub fn push_item(&mut self, id: &[u8], version: Lsn, body: &[u8]) {
        let (start, lines) = (self.lines.len(), &mut self.lines);
        let action = if body.is_empty() { r#"{"delete":{"_id":"# } else { r#"{"index":{"_id":"# };
        lines.extend_from_slice(action.as_bytes());
        serde_json::to_writer(&mut *lines, &String::from_utf8_lossy(id))
            .expect("a Vec accepts every write");
        lines.extend_from_slice(match self.replaces_equal_versions {
            true => br#","version_type":"external_gte","version":"#,
            false => br#","version_type":"external","version":"#,
        });
        lines.extend_from_slice(version.0.format_into(&mut core::fmt::NumBuffer::new()).as_bytes());
        lines.extend_from_slice(b"}}\n");
        if !body.is_empty() {
            lines.extend_from_slice(body);
            lines.push(b'\n');
        }
        self.ids.extend_from_slice(id);
        self.items.push(ItemLocation {
            line_range: start..lines.len(),
            id_range: self.ids.len() - id.len()..self.ids.len(),
            version,
            body_len: body.len(),
        });
    }

    pub fn get_item_count(&self) -> usize {
        self.items.len()
    }

    pub fn get_memory_bytes(&self) -> usize {
        self.lines.len() + self.ids.len() + self.items.len() * size_of::<ItemLocation>()
    }

    pub fn get_item(&self, index: usize) -> BulkItem<'_> {
        let ItemLocation { line_range, id_range, version, body_len } = &self.items[index];
        let body = &self.lines[line_range.end - 1 - body_len..line_range.end - 1];
        BulkItem { id: &self.ids[id_range.clone()], version: *version, body }
    }

    pub fn build_request_body(&self, item_indexes: &[usize]) -> Vec<u8> {
        let lines =
            item_indexes.iter().map(|&index| &self.lines[self.items[index].line_range.clone()]);
        Vec::from_iter(lines).concat()
    }
}
