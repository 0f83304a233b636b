//! What servers have done on their own.

use prometheus::{IntCounter, IntCounterVec, Registry};

use super::{Metrics, added, options};

pub struct ConductMetrics {
    connections: IntCounterVec,
    programs: IntCounterVec,
    pub lost: IntCounter,
}

impl ConductMetrics {
    pub fn new(registry: &Registry) -> prometheus::Result<Self> {
        let counters = |name, help, labels: &[&str]| {
            added(registry, IntCounterVec::new(options(name, help), labels))
        };
        let lost = options(
            "lost_server_events_total",
            "Connections and programs of servers that the probes could not report",
        );
        Ok(Self {
            connections: counters(
                "server_connections_total",
                "Connections and datagrams of servers that were refused or recorded",
                &["server", "tool", "rule", "outcome"],
            )?,
            programs: counters(
                "server_programs_total",
                "Programs that servers started",
                &["server", "tool"],
            )?,
            lost: added(registry, IntCounter::with_opts(lost))?,
        })
    }
}

impl Metrics {
    pub fn count_connection(&self, server: &str, tool: &str, rule: &str, outcome: &str) {
        let (server, tool) = (self.servers.get(server), self.tools.get(tool));
        (self.conduct.connections)
            .with_label_values(&[&*server, &*tool, rule, outcome])
            .inc();
    }

    pub fn count_program(&self, server: &str, tool: &str) {
        (self.conduct.programs)
            .with_label_values(&[self.servers.get(server), self.tools.get(tool)])
            .inc();
    }
}
