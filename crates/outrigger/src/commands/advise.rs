//! `outrigger advise`: ranks the source's indexes by the benefit of moving them to Outrigger.

mod indexes_file;
mod ranking;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use outrigger_index::catalog::SourceTable;
use outrigger_index::definition::BoundIndex;
use outrigger_pg::diagnostic::Diagnostic;
use outrigger_pg::names::TableName;
use outrigger_query::{parse_indexes, parse_table_name};
use outrigger_source::{IndexUsage, SqlConnection};
use serde_json::json;

use self::indexes_file::{IndexesFile, escape_line_breaks};
use self::ranking::Advice;
use crate::exit::{ExitStatus, new_usage_error};
use crate::screen;
use crate::settings::Settings;

/// Rank the source's indexes by what moving each out would save
#[derive(clap::Args)]
#[command(after_help = "\
An index ranks high when it is large, is written often, costs HOT updates and is
seldom scanned. It changes nothing, and any role that can connect may ask.

Examples:
  outrigger advise --source postgres://app@db/shop
  outrigger advise orders --sql > indexes.sql")]
pub struct Advise {
    /// Only these indexes, or those of these tables
    #[arg(value_name = "INDEX|TABLE")]
    only: Vec<String>,
    /// List only so many [default: 20, and all with --sql or --json]
    #[arg(long, value_name = "COUNT")]
    top: Option<usize>,
    /// Print an indexes file: those already followed, and those that can move
    #[arg(long, conflicts_with = "json")]
    sql: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Advise {
    pub async fn execute(self, settings: &Settings) -> anyhow::Result<ExitStatus> {
        if self.sql {
            return self.print_indexes_file(settings).await.map(|()| ExitStatus::Success);
        }
        let (_, connection) = settings.parse_source()?.connect_to_primary().await?;
        let (mut advice, statistics_since) = self.fetch_advice(&connection, settings).await?;
        if self.json {
            advice.truncate(self.top.unwrap_or(usize::MAX));
            screen::print_json(
                &json!({ "statistics_since": statistics_since, "indexes": advice }),
            )?;
        } else {
            screen::print_line(text::format_report(
                &advice,
                statistics_since.as_deref(),
                self.top.unwrap_or(20),
            ))?;
        }
        Ok(ExitStatus::Success)
    }

    async fn print_indexes_file(&self, settings: &Settings) -> anyhow::Result<()> {
        // Print the followed indexes before anything else can fail, since `> indexes.sql` has
        // already truncated the file.
        let file = IndexesFile::print_followed_indexes(settings)?;
        let (_, connection) = settings.parse_source()?.connect_to_primary().await?;
        let (advice, _) = self.fetch_advice(&connection, settings).await?;
        if !self.only.is_empty() {
            eprint!("{}", text::format_omitted_indexes(&advice));
        }
        let slot = settings.name.get_slot_name();
        if file.is_empty() && connection.read_slot(&slot).await?.is_some() {
            eprintln!(
                "warning: the source has the slot {slot}, but {} holds no index. To keep the \
                 indexes of that follower, run this again with its --data-dir.",
                settings.data_dir.display()
            );
        }
        let movable_indexes = &advice[..advice.partition_point(|it| it.stays.is_none())];
        if movable_indexes.is_empty() && (file.is_empty() || !self.only.is_empty()) {
            anyhow::bail!("no index can move; without --sql, `outrigger advise` says why");
        }
        file.print_advice(movable_indexes.iter().take(self.top.unwrap_or(usize::MAX)))
    }

    /// Returns the ranked advice, and the time at which the source's statistics were last reset.
    async fn fetch_advice(
        &self,
        connection: &SqlConnection,
        settings: &Settings,
    ) -> anyhow::Result<(Vec<Advice>, Option<String>)> {
        let mut usage = connection.read_index_usage().await?;
        for index in &mut usage.indexes {
            index.definition = escape_line_breaks(&index.definition);
        }
        let names = BTreeSet::from_iter(usage.indexes.iter().map(|index| index.table.clone()));
        let (catalog, _) =
            connection.read_catalog(&settings.name.get_slot_name(), &Vec::from_iter(names)).await?;
        let tables = BTreeMap::from_iter(catalog.tables.iter().map(|table| (&table.name, table)));
        let advice = ranking::rank_indexes(&usage.indexes, &usage.foreign_keys, |index| {
            bind_index(index, tables.get(&index.table).copied(), &settings.allow_row_security)
        });
        Ok((self.filter_advice(advice)?, usage.stats_reset_time))
    }

    fn filter_advice(&self, mut advice: Vec<Advice>) -> anyhow::Result<Vec<Advice>> {
        let mut name_filters = Vec::new();
        for text in &self.only {
            let table = parse_table_name(text).ok();
            let is_named = move |it: &Advice| {
                it.name == *text
                    || table.as_ref().is_some_and(|table| table.to_string() == it.table)
            };
            if !advice.iter().any(&is_named) {
                return Err(new_usage_error(format!(
                    "the source has no index, or indexed table, {text:?}"
                )));
            }
            name_filters.push(is_named);
        }
        advice.retain(|it| {
            name_filters.is_empty() || name_filters.iter().any(|is_named| is_named(it))
        });
        Ok(advice)
    }
}

/// Binds `index` to the columns of `table` with the code that `run` uses, or returns the reason why
/// `run` would reject it.
fn bind_index(
    index: &IndexUsage,
    table: Option<&SourceTable>,
    allow_row_security: &[TableName],
) -> Result<BoundIndex, String> {
    let table = table.ok_or("its table has just been dropped")?;
    if !index.valid {
        return Err("it is invalid, or still being built".to_owned());
    }
    // The privileges of the connected role do not affect whether the index can move.
    let is_privilege_error = |diagnostic: &Diagnostic| {
        ["GRANT", "ALTER ROLE"].iter().any(|it| diagnostic.remedy.starts_with(it))
    };
    let mut diagnostics =
        table.row_key.as_ref().err().into_iter().chain(&table.additional_diagnostics);
    if let Some(diagnostic) = diagnostics.find(|diagnostic| !is_privilege_error(diagnostic)) {
        return Err(diagnostic.reason.clone());
    }
    if table.has_row_security && !allow_row_security.contains(&table.name) {
        return Err("lookups would bypass row-level security; see allow_row_security".to_owned());
    }
    let bound_index =
        parse_indexes(&index.definition).and_then(|statements| statements[0].bind(&table.columns));
    bound_index.map_err(|error| error.reason)
}
