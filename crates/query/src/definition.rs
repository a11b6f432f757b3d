//! The indexes file: `CREATE INDEX` statements, as a person types them or `pg_dump` prints them.

mod bind;
mod create_index;
mod declaration;
mod error;
mod file;
mod file_statement;
mod index_statement;
mod naming;
mod rewrite;
mod search;
mod table_name;

pub(crate) use bind::make_unstreamed_column_error;
pub use declaration::format_declaration;
pub use error::DefinitionError;
pub use file::{parse_indexes, parse_indexes_with_errors};
pub use index_statement::{IndexMethod, IndexStatement};
pub(crate) use index_statement::{format_order, format_table_name};
pub use search::{SearchOptions, parse_duration};
pub use table_name::parse_table_name;
