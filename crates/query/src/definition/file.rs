//! Parses a whole indexes file.

use std::collections::{HashMap, HashSet};

use outrigger_index::definition::IndexDefinition;
use outrigger_pg::diagnostic::get_lookalike_character_remedy;
use outrigger_pg::names::TableName;
use outrigger_pg::{ClientError, SqlState};

use super::error::DefinitionError;
use super::file_statement::{FileStatement, parse_file_statement};
use super::index_statement::{IndexMethod, IndexStatement};
use super::naming::IndexNameGenerator;
use super::search::SearchOptions;
use crate::error::make_syntax_error;
use crate::syntax;

const MAX_FILE_BYTES: usize = 4 << 20;
/// Parsing stops after this many invalid statements: the file is probably not an indexes file.
const MAX_ERROR_COUNT: usize = 50;

impl IndexStatement {
    /// Parses the stored text of `definition`, and keeps that identity. Normalizing the text again
    /// can change it, for example where a run of `AND` starts with an expanded `BETWEEN`.
    pub fn from_definition(definition: &IndexDefinition) -> Option<IndexStatement> {
        let statement = parse_indexes(&definition.text).ok()?.pop()?;
        Some(IndexStatement { definition: definition.clone(), ..statement })
    }
}

impl SearchOptions {
    /// Parses the stored text of `definition`. Returns `None` unless it is a search index.
    pub fn from_definition(definition: &IndexDefinition) -> Option<SearchOptions> {
        match IndexStatement::from_definition(definition)?.method {
            IndexMethod::OpenSearch { options } => Some(options),
            IndexMethod::Btree => None,
        }
    }
}

/// The indexes that a file declares, in its order. There is at least one.
pub fn parse_indexes(text: &str) -> Result<Vec<IndexStatement>, DefinitionError> {
    let (index_statements, errors) = parse_indexes_with_errors(text);
    errors.into_iter().next().map_or(Ok(index_statements), Err)
}

/// The valid indexes of a file, and an error for each invalid statement.
pub fn parse_indexes_with_errors(text: &str) -> (Vec<IndexStatement>, Vec<DefinitionError>) {
    let mut errors = Vec::new();
    let index_statements = parse_file(text, &mut errors).map_err(|error| errors.push(error));
    let lines = Vec::from_iter(text.lines());
    for error in &mut errors {
        let line = error.line.and_then(|line| lines.get(line.checked_sub(1)? as usize));
        if let Some(remedy) = line.copied().and_then(get_lookalike_character_remedy) {
            error.remedy = remedy;
        }
    }
    errors.sort_by_key(|error| error.line);
    (index_statements.unwrap_or_default(), errors)
}

/// Adds the errors of single statements to `errors`. Fails if the file as a whole is invalid.
fn parse_file(
    text: &str,
    errors: &mut Vec<DefinitionError>,
) -> Result<Vec<IndexStatement>, DefinitionError> {
    if text.len() > MAX_FILE_BYTES {
        let error = ClientError::new(
            SqlState::PROGRAM_LIMIT_EXCEEDED,
            "the indexes file is larger than 4 MiB",
        )
        .with_hint("Leave only the CREATE INDEX statements in it.");
        return Err(DefinitionError::new(error, None, None));
    }
    let text = strip_psql_lines(text);
    let line_ends = Vec::from_iter(text.match_indices('\n').map(|(offset, _)| offset));
    let tokens = syntax::scan_tokens(&text).map_err(|error| {
        // `pg_query` reports no position, so find the shortest prefix that has the same error.
        let valid_line_count = line_ends.partition_point(|&end| {
            syntax::scan_tokens(&text[..end]).err().as_ref() != Some(&error)
        });
        DefinitionError::new(error, Some(valid_line_count as u64 + 1), None)
    })?;
    let get_line = |offset| line_ends.partition_point(|&end| end < offset) as u64 + 1;

    let mut index_statements = Vec::new();
    let mut attachments = Vec::new();
    for tokens in syntax::split_statements(&tokens) {
        match parse_file_statement(tokens, get_line) {
            Ok(FileStatement::Index(index_statement)) => index_statements.push(*index_statement),
            Ok(FileStatement::Attach { parent, child }) => attachments.push((parent, child)),
            Ok(FileStatement::Ignored) => {}
            Err(error) => errors.push(error),
        }
        if errors.len() == MAX_ERROR_COUNT {
            break;
        }
    }
    remove_attached_indexes(&mut index_statements, attachments);
    assign_index_names(&mut index_statements, errors);
    if index_statements.is_empty() && errors.is_empty() {
        let error = make_syntax_error("the indexes file declares no index")
            .with_hint("Add one, such as: CREATE INDEX ON orders (customer_id);");
        return Err(DefinitionError::new(error, None, None));
    }
    Ok(index_statements)
}

/// Removes a byte order mark, and blanks the psql meta-commands that `pg_dump` prints.
fn strip_psql_lines(text: &str) -> String {
    let is_meta_command =
        |line: &str| line.starts_with("\\restrict ") || line.starts_with("\\unrestrict ");
    let lines = text.trim_start_matches('\u{feff}').lines();
    syntax::join_items(lines.map(|line| if is_meta_command(line) { "" } else { line }), "\n")
}

/// One index spans all partitions, so those attached to it are not built again.
fn remove_attached_indexes(
    index_statements: &mut Vec<IndexStatement>,
    attachments: Vec<(TableName, TableName)>,
) {
    let get_name = |IndexStatement { definition, .. }: &IndexStatement| {
        TableName::new(&definition.table.schema, &definition.name)
    };
    let declared_names: HashSet<TableName> = index_statements.iter().map(get_name).collect();
    let attached_names: HashSet<TableName> = (attachments.into_iter())
        .filter_map(|(parent, child)| declared_names.contains(&parent).then_some(child))
        .collect();
    index_statements.retain(|index_statement| !attached_names.contains(&get_name(index_statement)));
}

/// Reports duplicate names, generates the missing ones, and sets each normalized text.
fn assign_index_names(index_statements: &mut [IndexStatement], errors: &mut Vec<DefinitionError>) {
    let mut line_by_name = HashMap::new();
    for IndexStatement { definition, line, .. } in index_statements.iter() {
        let name = &definition.name;
        if let Some(first_line) =
            line_by_name.insert(name.clone(), *line).filter(|_| !name.is_empty())
        {
            let error = make_syntax_error(format!(
                "line {first_line} already declares an index of this name"
            ))
            .with_hint("Rename one of them. Names must differ, also across schemas.");
            errors.push(DefinitionError::new(error, Some(*line), Some(name)));
        }
    }
    let mut name_generator = IndexNameGenerator::new(line_by_name.into_keys());
    for index_statement in index_statements {
        let name = match index_statement.definition.name.as_str() {
            "" => name_generator.generate_name(index_statement),
            explicit_name => explicit_name.to_owned(),
        };
        index_statement.set_name_and_normalize(name);
    }
}
