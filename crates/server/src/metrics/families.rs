//! Constructors of labels and metric families.

use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};

pub type Labels = Vec<(&'static str, String)>;
pub type CounterFamily = Family<Labels, Counter>;

pub fn build_labels(name: &'static str, value: &str) -> Labels {
    vec![(name, value.to_owned())]
}

pub fn build_gauge(value: f64) -> ConstGauge<f64> {
    ConstGauge::new(value)
}

pub fn build_gauge_family(
    values: impl IntoIterator<Item = (Labels, f64)>,
) -> Family<Labels, Gauge<f64, AtomicU64>> {
    let family = Family::<_, Gauge<_, _>>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).set(value);
    }
    family
}
