//! Formats advice as an indexes file, for `advise --sql`.
//!
//! `reload` drops every index that the file lacks, and an index that has moved no longer exists on
//! the source. So the output begins with the followed indexes. They are read from the store, since
//! `> indexes.sql` truncates the file before this command runs.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Context;
use outrigger_index::definition::IndexDefinition;
use outrigger_pg::names::{display_column_name, display_identifier, quote_identifier};
use outrigger_query::{parse_indexes, parse_indexes_with_errors};

use super::ranking::Advice;
use super::text::EQUALITY_ONLY_NOTE;
use crate::data_dir::DataDir;
use crate::screen;
use crate::screen::units::{format_bytes, format_count};
use crate::settings::Settings;

/// A running follower can delete a file of the store while it is being opened.
const STORE_READ_ATTEMPTS: usize = 5;

const ADVICE_HEADER: &str = "\
-- The best to move first. A lookup can return only columns that some index of its table
-- holds: add others with INCLUDE (...), or store them all with the setting all_columns.
";

/// The indexes file that is being written to standard output.
pub struct IndexesFile {
    index_definitions: Vec<IndexDefinition>,
}

impl IndexesFile {
    /// Prints the definitions of the followed indexes, unless standard output appends to the
    /// indexes file, which then already contains them.
    pub fn print_followed_indexes(settings: &Settings) -> anyhow::Result<IndexesFile> {
        if is_appended_to(&settings.indexes) {
            let (parsed_statements, _) =
                parse_indexes_with_errors(&fs::read_to_string(&settings.indexes)?);
            let index_definitions = parsed_statements.into_iter().map(|it| it.definition).collect();
            return Ok(IndexesFile { index_definitions });
        }
        let index_definitions = read_index_definitions(&DataDir::new(settings))?;
        if !index_definitions.is_empty() {
            let statements = index_definitions
                .iter()
                .map(|it| escape_line_breaks(&outrigger_query::format_declaration(it)) + ";\n");
            screen::print_line(format!("-- Already followed.\n{}", String::from_iter(statements)))?;
        }
        Ok(IndexesFile { index_definitions })
    }

    pub fn is_empty(&self) -> bool {
        self.index_definitions.is_empty()
    }

    /// Prints a statement for each index in `advice` that the file does not contain yet.
    pub fn print_advice<'a>(self, advice: impl Iterator<Item = &'a Advice>) -> anyhow::Result<()> {
        let mut names = BTreeSet::from_iter(
            self.index_definitions.iter().map(|definition| definition.name.clone()),
        );
        let mut text = String::new();
        for index_advice in advice.filter(|index_advice| !self.contains_index(index_advice)) {
            let (size, scans, writes) = (
                format_bytes(index_advice.bytes),
                format_count(index_advice.scans),
                format_count(index_advice.writes),
            );
            text += &format!("\n-- {size}, {scans} scans, {writes} writes\n");
            if index_advice.equality_only {
                text += &format!("-- Equality only: {EQUALITY_ONLY_NOTE}.\n");
            }
            text += &format!("{};\n", format_with_unique_name(index_advice, &mut names));
        }
        if text.is_empty() {
            eprintln!("No index was added: those that can move are followed already.");
            return Ok(());
        }
        let separator = if self.is_empty() { "" } else { "\n" };
        screen::print_line(format!("{separator}{ADVICE_HEADER}{text}"))
    }

    /// Returns whether the file has an index on the same table with the name of `advice` (possibly
    /// edited since), or with the same definition under another name.
    fn contains_index(&self, advice: &Advice) -> bool {
        let Ok(parsed_statements) = parse_indexes(&advice.definition) else { return false };
        let new_definition = &parsed_statements[0].definition;
        let mut same_table_definitions = self
            .index_definitions
            .iter()
            .filter(|existing_definition| existing_definition.table == new_definition.table);
        same_table_definitions.any(|existing_definition| {
            existing_definition.name == new_definition.name
                || strip_name(existing_definition) == strip_name(new_definition)
        })
    }
}

/// Rewrites each quoted literal or identifier that contains a line break with Unicode escapes,
/// since reading an indexes file converts CRLF to LF, also inside quotes. `statement` must have no
/// comments and only standard quoting, like normalized definitions and `pg_get_indexdef` output.
pub fn escape_line_breaks(statement: &str) -> String {
    let (mut output, mut rest) = (String::new(), statement);
    while let Some(start) = rest.find(['\'', '"']) {
        let quote = char::from(rest.as_bytes()[start]);
        // A doubled quote continues the token.
        let mut end = start;
        while rest[end..].starts_with(quote) {
            end = rest[end + 1..].find(quote).map_or(rest.len(), |length| end + length + 2);
        }
        let token = &rest[start..end];
        output += &rest[..start];
        if token.contains(['\r', '\n']) {
            output += "U&";
            output += &token.replace('\\', r"\\").replace('\r', r"\000D").replace('\n', r"\000A");
        } else {
            output += token;
        }
        rest = &rest[end..];
    }
    output + rest
}

fn strip_name(definition: &IndexDefinition) -> &str {
    let prefix = format!("CREATE INDEX {}", display_column_name(&definition.name));
    definition.text.trim_prefix(&*prefix)
}

/// Returns whether standard output is the file at `path`, and that file is not empty.
fn is_appended_to(path: &Path) -> bool {
    let output = std::io::stdout().as_fd().try_clone_to_owned().map(File::from);
    match (output.and_then(|output| output.metadata()), fs::metadata(path)) {
        (Ok(output), Ok(file)) => {
            (output.dev(), output.ino()) == (file.dev(), file.ino()) && file.len() > 0
        }
        _ => false,
    }
}

fn read_index_definitions(directory: &DataDir) -> anyhow::Result<Vec<IndexDefinition>> {
    let format_context = || {
        format!(
            "cannot read the followed indexes from {}; run this as the follower's user, or name \
             another directory with --data-dir",
            directory.get_path().display()
        )
    };
    // Report a permission error instead of treating the store as nonexistent.
    directory.get_store_path().join("CURRENT").try_exists().with_context(format_context)?;
    let mut stored_state = directory.inspect_store();
    for _ in 1..STORE_READ_ATTEMPTS {
        stored_state = stored_state.or_else(|_| directory.inspect_store());
    }
    let stored_state = stored_state.with_context(format_context)?;
    Ok(stored_state
        .iter()
        .flat_map(|stored_state| stored_state.metadata.schema.iter_definitions())
        .cloned()
        .collect())
}

/// Formats the definition of `advice` with a name that is not in `used_names`, and adds that name.
/// Index names are unique per schema in Postgres, but globally in an indexes file.
fn format_with_unique_name(advice: &Advice, used_names: &mut BTreeSet<String>) -> String {
    let (mut name, mut number) = (advice.name.clone(), 1);
    while !used_names.insert(name.clone()) {
        number += 1;
        // The number is a prefix, since long identifiers are truncated.
        name = format!("i{number}_{}", advice.name);
    }
    let name_variants = [quote_identifier(&advice.name), advice.name.clone()];
    let split_at_name = |old_name| {
        Some((old_name, advice.definition.strip_prefix(&format!("CREATE INDEX {old_name} ON "))?))
    };
    let Some((old_name, statement_suffix)) = name_variants.iter().find_map(split_at_name) else {
        return advice.definition.clone();
    };
    let name = if number > 1 { &display_identifier(&name) } else { old_name };
    // Without ONLY, the statement can also recreate a partitioned index on the source.
    format!(
        "CREATE INDEX {name} ON {}",
        statement_suffix.strip_prefix("ONLY ").unwrap_or(statement_suffix)
    )
}
