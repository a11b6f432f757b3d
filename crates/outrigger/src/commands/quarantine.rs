//! `outrigger quarantine`: lists or retries the documents that OpenSearch has rejected.

use outrigger_opensearch::QuarantineListing;

use crate::control::{Client, QuarantineRequest};
use crate::data_dir::DataDir;
use crate::exit::ExitStatus;
use crate::screen::units::format_plural;
use crate::screen::{self, wrap_with_label};
use crate::settings::Settings;

/// List the documents that the search cluster has rejected, or send them again
#[derive(clap::Args)]
#[command(after_help = "\
A rejected document holds up no other. Searches miss its row until a version is accepted.
In a lease group, run this on the holder. Exits with 1 if any remain.

Examples:
  outrigger quarantine
  outrigger quarantine product_search --retry")]
pub struct Quarantine {
    /// The search indexes to look at [default: all]
    #[arg(value_name = "INDEX")]
    indexes: Vec<String>,
    /// Send them again first
    #[arg(long)]
    retry: bool,
    /// How many to show of each index
    #[arg(long, value_name = "COUNT", default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u16).range(..=10_000))]
    limit: u16,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Quarantine {
    pub async fn execute(self, settings: &Settings) -> anyhow::Result<ExitStatus> {
        let Quarantine { indexes, retry, limit, json } = self;
        let client = Client::connect(&DataDir::new(settings), "quarantine")?;
        let request = QuarantineRequest { indexes, retry, limit: limit.into() };
        let listings = client.query_quarantine(request).await?;
        let is_empty = listings.iter().all(|listing| listing.quarantined == 0);
        if json {
            screen::print_json(&serde_json::json!({ "indexes": listings }))?;
        } else if is_empty {
            screen::print_line("No document is in quarantine.")?;
        } else {
            let nonempty_listings = listings.iter().filter(|listing| listing.quarantined > 0);
            screen::print_line(Vec::from_iter(nonempty_listings.map(format_listing)).join("\n"))?;
        }
        Ok(ExitStatus::from_success(is_empty))
    }
}

fn format_listing(
    QuarantineListing { index, quarantined, documents }: &QuarantineListing,
) -> String {
    let mut text =
        format!("{index}: {} rejected\n", format_plural(*quarantined, "document", "documents"));
    for document in documents {
        // Both contain row data, so remove control characters that the terminal would interpret.
        let [id, reason] =
            [&document.id, &document.reason].map(|text| text.replace(char::is_control, " "));
        text += &format!(
            "  _id = {id}, at {}\n{}",
            document.position,
            wrap_with_label("    ", &reason)
        );
    }
    match quarantined.saturating_sub(documents.len() as u64) {
        0 => text,
        omitted_count => format!("{text}  and {omitted_count} more\n"),
    }
}
