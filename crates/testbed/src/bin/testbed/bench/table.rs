//! Formats numbers and Markdown tables.

/// Formats a Markdown table with aligned columns. All but the first column are right-aligned.
pub fn format_markdown_table(
    header: Vec<String>,
    rows: impl Iterator<Item = Vec<String>>,
) -> String {
    let separator_row =
        (0..header.len()).map(|column| if column == 0 { "---" } else { "--:" }.to_owned());
    let lines = Vec::from_iter([header, separator_row.collect()].into_iter().chain(rows));
    let get_width = |column: usize| lines.iter().map(|line| line[column].len()).max().unwrap_or(0);
    let format_cell = |(column, text): (usize, &String)| match (column, get_width(column)) {
        (0, width) => format!("| {text:<width$} "),
        (_, width) => format!("| {text:>width$} "),
    };
    lines
        .iter()
        .map(|line| line.iter().enumerate().map(format_cell).collect::<String>() + "|\n")
        .collect()
}

/// Formats `value` with two decimals below 10, one below 100, and none from 100 on.
pub fn format_number(value: f64) -> String {
    let decimals = match value {
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}
