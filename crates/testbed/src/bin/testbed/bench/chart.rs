//! Renders the summary metrics of one workload shape as an SVG bar chart.
//!
//! It has no background, and its colours are mid-tones that can be read on white and on black.

use super::report::Report;
use super::summary::SUMMARY_METRICS;

const TEXT_COLOR: &str = "#727c88";
const BETTER_COLOR: &str = "#2f81d6";
const WORSE_COLOR: &str = "#c9661a";

const WIDTH: f64 = 760.0;
const BARS_LEFT: f64 = 260.0;
const BARS_TOP: f64 = 60.0;
const MAX_BAR_WIDTH: f64 = 425.0;
const ROW_HEIGHT: f64 = 32.0;

/// Returns `None` if no summary metric of `report` has samples from both sides.
pub fn render_svg(report: &Report) -> Option<String> {
    let bars = SUMMARY_METRICS.map(|(label, metric)| Some((label, report.get_advantage(metric)?)));
    let bars = Vec::from_iter(bars.into_iter().flatten());
    let max_ratio = bars.iter().map(|&(_, ratio)| ratio).reduce(f64::max)?;
    let scale = MAX_BAR_WIDTH / max_ratio.max(1.0);
    let (baseline_x, bottom) = (BARS_LEFT + scale, BARS_TOP + ROW_HEIGHT * bars.len() as f64);
    let elements = bars.iter().enumerate().map(|(row, &(label, ratio))| {
        let (length, color) = (ratio * scale, if ratio < 1.0 { WORSE_COLOR } else { BETTER_COLOR });
        let (top, end) = (BARS_TOP + ROW_HEIGHT * row as f64, baseline_x.max(BARS_LEFT + length));
        // Round down, so that a ratio below 1 is never displayed as 1.00.
        let displayed_ratio = (ratio * 100.0).floor() / 100.0;
        format!(
            r#"<g transform="translate(0 {top})">
<text x="{BARS_LEFT}" dx="-10" y="21" text-anchor="end">{label}</text>
<rect x="{BARS_LEFT}" y="5" width="{length:.1}" height="22" fill="{color}"/>
<text x="{end:.1}" dx="8" y="21" font-weight="bold" fill="{color}">{displayed_ratio:.2}×</text>
</g>
"#
        )
    });
    let (elements, height) = (elements.collect::<String>(), bottom + 32.0);
    let (center_x, footer) = (WIDTH / 2.0, format!("{}: {}", report.shape, report.conditions));
    let footer = footer.replace('&', "&amp;").replace('<', "&lt;");
    Some(format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="Helvetica, Arial, sans-serif" font-size="14" fill="{TEXT_COLOR}">
<text x="{center_x}" y="22" text-anchor="middle" font-size="16" font-weight="bold">Times better than a logical replica with the same indexes</text>
{elements}<line x1="{baseline_x:.1}" x2="{baseline_x:.1}" y1="{BARS_TOP}" y2="{bottom}" stroke="{TEXT_COLOR}" stroke-width="2"/>
<text x="{baseline_x:.1}" y="{BARS_TOP}" dy="-6" text-anchor="middle" font-size="12">1× = the replica</text>
<text x="{center_x}" y="{bottom}" dy="22" text-anchor="middle" font-size="11">{footer}</text>
</svg>
"#
    ))
}
