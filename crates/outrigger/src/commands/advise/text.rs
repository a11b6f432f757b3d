//! Formats advice as a human-readable report.

use console::Alignment::{Left, Right};
use console::style;

use super::ranking::Advice;
use crate::screen::table::Table;
use crate::screen::units::{format_bytes, format_count, format_plural};
use crate::screen::wrap_with_label;

const MOVED_INDEX_WARNING: &str = "a moved index serves only the lookups that you send to \
    Outrigger. Joins, UPDATE and DELETE on the source cannot use it, so find out what its scans \
    are before you drop it there.";

pub const EQUALITY_ONLY_NOTE: &str =
    "text under a collation other than C serves no range or ORDER BY";

/// Lists at most `limit` movable indexes, and at most `limit` that must stay on the source.
pub fn format_report(advice: &[Advice], statistics_since: Option<&str>, limit: usize) -> String {
    let (movable_indexes, retained_indexes) =
        advice.split_at(advice.partition_point(|it| it.stays.is_none()));
    let freed_size = format_bytes(movable_indexes.iter().map(|it| it.bytes).sum());
    let total_text = format_plural(advice.len(), "index", "indexes");
    let summary = format!(
        "{} of {total_text} can move, which would free {freed_size}.",
        movable_indexes.len()
    );
    let mut sections = vec![format!("{}\n", style(summary).bold())];
    if !movable_indexes.is_empty() {
        let statistics_since = statistics_since
            .map_or("since statistics began".to_owned(), |timestamp| format!("since {timestamp}"));
        let legend = format!(
            "Counts are this server's, {statistics_since}; scans on its standbys are not among \
             them. HOT LOST is the most updates that the index can have kept from being heap-only."
        );
        sections.push(
            format_ranking(movable_indexes, limit)
                + &format_truncation_notice(movable_indexes, limit),
        );
        if movable_indexes.iter().take(limit).any(|it| it.equality_only) {
            sections.push(wrap_with_label("* ", &format!("Equality only: {EQUALITY_ONLY_NOTE}.")));
        }
        sections.push(wrap_with_label("", &legend));
        sections.push(wrap_with_label(
            format!("{} ", style("Warning:").yellow().bold()),
            MOVED_INDEX_WARNING,
        ));
    }
    if !retained_indexes.is_empty() {
        sections.push(format!(
            "{}\n{}{}",
            style("Must stay").bold(),
            format_blocker_reasons(retained_indexes, limit),
            format_truncation_notice(retained_indexes, limit)
        ));
    }
    if !movable_indexes.is_empty() {
        sections.push("Next: outrigger advise --sql [INDEX...] > indexes.sql\n".to_owned());
    }
    sections.join("\n")
}

fn format_ranking(movable_indexes: &[Advice], limit: usize) -> String {
    let numeric_columns = ["SIZE", "SCANS", "WRITES", "HOT LOST"].map(|name| (name, Right));
    let mut table =
        Table::new([("INDEX", Left), ("TABLE", Left)].into_iter().chain(numeric_columns));
    for advice in movable_indexes.iter().take(limit) {
        let [scans, writes, hot_updates_lost] =
            [advice.scans, advice.writes, advice.hot_updates_lost].map(format_count);
        let name = format!("{}{}", advice.name, if advice.equality_only { " *" } else { "" });
        table.push([
            name,
            advice.table.clone(),
            format_bytes(advice.bytes),
            scans,
            writes,
            hot_updates_lost,
        ]);
    }
    table.remove_column_if_too_wide(1);
    table.render_lines().collect()
}

fn format_blocker_reasons(retained_indexes: &[Advice], limit: usize) -> String {
    let format_line = |it: &Advice| {
        let reason = &it.stays.as_ref()?.reason;
        Some(wrap_with_label("  - ", &format!("{} on {}: {reason}", it.name, it.table)))
    };
    retained_indexes.iter().take(limit).filter_map(format_line).collect()
}

/// Lists the indexes in `advice` that cannot move, with the reasons. Empty if all can move.
pub fn format_omitted_indexes(advice: &[Advice]) -> String {
    let list = format_blocker_reasons(advice, usize::MAX);
    if list.is_empty() { list } else { format!("Left out, since they must stay:\n{list}") }
}

fn format_truncation_notice(advice: &[Advice], limit: usize) -> String {
    match advice.len().saturating_sub(limit) {
        0 => String::new(),
        omitted_count => {
            format!("... and {omitted_count} more; --top {} lists all\n", advice.len())
        }
    }
}
