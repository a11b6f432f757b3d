//! Prometheus metrics.

mod counters;
mod delivery;
mod families;
mod follower;
mod render;

pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;

pub use self::counters::Counters;
pub use self::families::{Labels, build_labels};
pub use self::render::render_metrics;
