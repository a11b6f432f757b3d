//! A one-line bar graph of the most recent samples of a value.

use std::collections::VecDeque;

const WIDTH: usize = 40;
const BAR_CHARACTERS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(Default)]
pub struct Graph(VecDeque<Option<u64>>);

impl Graph {
    /// Appends `sample`. `None` is rendered as a gap.
    pub fn push(&mut self, sample: Option<u64>) {
        if self.0.len() == WIDTH {
            self.0.pop_front();
        }
        self.0.push_back(sample);
    }

    /// Renders the bars, scaled to the peak, followed by the latest value and the peak.
    pub fn render_line(&self, format_value: impl Fn(u64) -> String) -> String {
        let peak = self.0.iter().flatten().copied().max().unwrap_or(0);
        let get_level = |value: u64| (value as f64 / peak.max(1) as f64 * 7.0).ceil() as usize;
        let bars: String = self
            .0
            .iter()
            .map(|sample| sample.map_or(' ', |value| BAR_CHARACTERS[get_level(value)]))
            .collect();
        let latest_value = self.0.back().copied().flatten().map_or("-".to_owned(), &format_value);
        format!("{bars:>WIDTH$}  {latest_value}, peak {}", format_value(peak))
    }
}
