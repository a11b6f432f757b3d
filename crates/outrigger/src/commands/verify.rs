//! `outrigger verify`: compares the stored rows and the indexes with the source.

use console::Alignment::{Left, Right};
use console::style;
use indicatif::HumanCount;
use outrigger_follower::{MismatchSummary, VerifyRequest, VerifyResult};
use serde_json::json;

use crate::control::Client;
use crate::data_dir::DataDir;
use crate::exit::ExitStatus;
use crate::screen::table::Table;
use crate::screen::{self, TransientProgressBar, wrap_with_label};
use crate::settings::Settings;

/// Compare the stored rows and the indexes with the source
#[derive(clap::Args)]
#[command(after_help = "\
The running follower reads each table once from the source, while writes and
lookups go on. Exits with 1 if anything differs or was not compared.

Examples:
  outrigger verify
  outrigger verify orders_by_customer --repair")]
pub struct Verify {
    /// The indexes to compare [default: all]
    #[arg(value_name = "INDEX")]
    indexes: Vec<String>,
    /// Rebuild whatever differs
    #[arg(long)]
    repair: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub async fn execute(self, settings: &Settings) -> anyhow::Result<ExitStatus> {
        let client = Client::connect(&DataDir::new(settings), "verify")?;
        let request = VerifyRequest { indexes: self.indexes, repair: self.repair };
        let bar = TransientProgressBar::new("comparing with the source".to_owned());
        let results = client
            .verify_indexes(request, |fraction| bar.set_progress(fraction, String::new()))
            .await?;
        drop(bar);

        let is_clean = results.iter().all(VerifyResult::is_clean);
        if self.json {
            screen::print_json(&json!({ "clean": is_clean, "findings": results }))?;
        } else {
            screen::print_line(format!(
                "{}\n{}",
                format_summary(&results),
                format_table(&results)
            ))?;
        }
        Ok(ExitStatus::from_success(is_clean))
    }
}

fn format_summary(results: &[VerifyResult]) -> String {
    let different_label = format!("{} ", style("Different:").red().bold());
    if results.iter().all(VerifyResult::is_clean) {
        wrap_with_label(
            format!("{} ", style("Equal:").green().bold()),
            "everything matches the source",
        )
    } else if !results.iter().any(VerifyResult::has_mismatches) {
        let incomplete_label = format!("{} ", style("Incomplete:").yellow().bold());
        wrap_with_label(
            incomplete_label,
            "a search index was not compared; the rest matches the source",
        )
    } else if results.iter().any(|result| result.repairing) {
        wrap_with_label(
            different_label,
            "what differs is being rebuilt; `outrigger status` shows the progress",
        )
    } else {
        wrap_with_label(different_label, "`outrigger verify --repair` rebuilds what differs")
    }
}

fn format_table(results: &[VerifyResult]) -> String {
    let counts = ["CHECKED", "MISSING", "EXTRA", "DIFFERENT"].map(|name| (name, Right));
    let mut table = Table::new([("TABLE AND INDEXES", Left)].into_iter().chain(counts));
    for result in results {
        let name = match &result.index {
            Some(index) => format!("  {index}"),
            None => format!("{} at {}", result.table, result.position),
        };
        let counts = [result.checked]
            .into_iter()
            .chain(get_difference_counts(result).map(|(_, it)| it.count));
        let counts = counts.map(|count| HumanCount(count).to_string());
        table.push([name].into_iter().chain(counts).collect::<Vec<_>>());
    }
    table.render_with_notes(results.iter().map(|result| {
        (get_difference_counts(result)
            .into_iter()
            .filter(|(_, differences)| !differences.examples.is_empty()))
        .map(|(kind, differences)| {
            wrap_with_label(format!("    {kind}: "), &format_examples(differences))
        })
        .chain(result.failure.iter().chain(&result.note).map(|text| wrap_with_label("    ", text)))
        .collect()
    }))
}

fn get_difference_counts(result: &VerifyResult) -> [(&'static str, &MismatchSummary); 3] {
    [("missing", &result.missing), ("extra", &result.extra), ("different", &result.different)]
}

fn format_examples(differences: &MismatchSummary) -> String {
    let ellipsis = if differences.count > differences.examples.len() as u64 { ", ..." } else { "" };
    differences.examples.join(", ") + ellipsis
}

#[cfg(test)]
mod tests {
    use outrigger_pg::position::Lsn;

    use super::*;

    #[test]
    fn differences_are_counted_and_have_examples() {
        let create_result = |index: Option<&str>, missing: MismatchSummary| VerifyResult {
            table: "public.orders".to_owned(),
            index: index.map(str::to_owned),
            position: Lsn(0x16B_3748),
            checked: 2_000_000,
            missing,
            extra: MismatchSummary::default(),
            different: MismatchSummary::default(),
            repairing: false,
            failure: None,
            note: None,
        };
        let missing =
            MismatchSummary { count: 1200, examples: vec!["(7)".to_owned(), "(9)".to_owned()] };
        let results = [
            create_result(None, MismatchSummary::default()),
            create_result(Some("by_customer"), missing),
        ];
        let text = format!("{}\n{}", format_summary(&results), format_table(&results));
        insta::assert_snapshot!(console::strip_ansi_codes(&text));
    }
}
