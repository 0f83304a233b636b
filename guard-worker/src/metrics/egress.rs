//! What servers have done on their own.

use prometheus::IntCounter;

use super::{Family, Metrics, Registrar};

/// Counts the connections that servers make and the programs that they start.
pub struct EgressMetrics {
    connections: Family,
    programs: Family,
    pub lost: IntCounter,
    pub repeated_programs: IntCounter,
}

impl EgressMetrics {
    pub fn new(catalogue: &Registrar) -> prometheus::Result<Self> {
        Ok(Self {
            connections: catalogue.family(
                "server_connections_total",
                &["server", "tool", "rule", "outcome"],
                "A server's own connections and datagrams: `refused`, `recorded` under `warn`, or \
                 `observed` if they would have been refused",
            )?,
            programs: catalogue.family(
                "server_programs_total",
                &["server", "tool"],
                "Programs that a server or its descendants started",
            )?,
            repeated_programs: catalogue.counter(
                "repeated_programs_total",
                "Starts that `server_programs_total` leaves out: a server started the same \
                 programs over 200 times a second",
            )?,
            lost: catalogue.counter(
                "lost_server_events_total",
                "Connections and programs of servers that came too fast to be reported",
            )?,
        })
    }
}

impl Metrics {
    pub(crate) fn count_connection(&self, server: &str, tool: &str, rule: &str, outcome: &str) {
        self.count(&self.egress.connections, &[server, tool, rule, outcome]);
    }

    pub(crate) fn count_program(&self, server: &str, tool: &str) {
        self.count(&self.egress.programs, &[server, tool]);
    }
}
