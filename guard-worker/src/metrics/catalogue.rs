//! The registry, which also remembers what each metric is, for the reference.

use prometheus::{
    CounterVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    Registry, Result, core::Collector, proto::MetricFamily,
};

const PREFIX: &str = "mcp_guard_";

/// Creates and registers metrics under the agent's prefix.
#[derive(Default)]
pub struct Registrar {
    registry: Registry,
    /// The registry leaves out a metric that has no series yet.
    #[cfg(test)]
    rows: std::cell::RefCell<Vec<String>>,
}

impl Registrar {
    pub fn counter(&self, name: &str, help: &str) -> Result<IntCounter> {
        self.add("counter", IntCounter::with_opts(options(name, help))?)
    }

    pub fn counters(&self, name: &str, labels: &[&str], help: &str) -> Result<IntCounterVec> {
        self.add("counter", IntCounterVec::new(options(name, help), labels)?)
    }

    pub fn sums(&self, name: &str, labels: &[&str], help: &str) -> Result<CounterVec> {
        self.add("counter", CounterVec::new(options(name, help), labels)?)
    }

    pub fn gauge(&self, name: &str, help: &str) -> Result<IntGauge> {
        self.add("gauge", IntGauge::with_opts(options(name, help))?)
    }

    pub fn gauges(&self, name: &str, labels: &[&str], help: &str) -> Result<IntGaugeVec> {
        self.add("gauge", IntGaugeVec::new(options(name, help), labels)?)
    }

    pub fn histogram(&self, name: &str, buckets: Vec<f64>, help: &str) -> Result<Histogram> {
        let options = HistogramOpts::from(options(name, help)).buckets(buckets);
        self.add("histogram", Histogram::with_opts(options)?)
    }

    pub fn gather(&self) -> Vec<MetricFamily> {
        self.registry.gather()
    }

    fn add<C: Collector + Clone + 'static>(&self, _kind: &str, collector: C) -> Result<C> {
        self.registry.register(Box::new(collector.clone()))?;
        #[cfg(test)]
        for metric in collector.desc() {
            let name = metric.fq_name.trim_start_matches(PREFIX);
            let labels: Vec<_> = (metric
                .variable_labels
                .iter()
                .map(|label| format!("`{label}`")))
            .collect();
            let labels = labels.join(", ");
            let help = &metric.help;
            let row = format!("| `{name}` | {_kind} | {labels} | {help} |\n");
            self.rows.borrow_mut().push(row);
        }
        Ok(collector)
    }
}

fn options(name: &str, help: &str) -> Opts {
    Opts::new(format!("{PREFIX}{name}"), help)
}

#[cfg(test)]
mod tests {
    use std::{env, fs};

    use crate::metrics::Metrics;

    const HEAD: &str = "| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n";

    #[test]
    fn the_reference_lists_the_registry() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/metrics.md");
        let page = fs::read_to_string(path).unwrap();
        let mut rows = Metrics::new().unwrap().catalogue.rows.take();
        rows.sort();
        let (prose, _) = page.split_once(HEAD).unwrap();
        let fresh = format!("{prose}{HEAD}{}", rows.concat());
        if env::var_os("UPDATE_DOCS").is_some() {
            return fs::write(path, fresh).unwrap();
        }
        assert!(
            page == fresh,
            "docs/reference/metrics.md is stale: set UPDATE_DOCS=1"
        );
    }
}
