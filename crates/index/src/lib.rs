//! The data model of indexes: the schema, the entries of a row, and search documents. It has no
//! I/O.

pub mod catalog;
pub mod catalog_names;
pub mod definition;
pub mod draft;
pub mod entry;
pub mod entry_set;
pub mod ids;
pub mod indexer;
pub mod metadata;
pub mod row;
pub mod row_limits;
pub mod schema;
pub mod search;
pub mod sort;
pub mod source_state;
pub mod writes;
