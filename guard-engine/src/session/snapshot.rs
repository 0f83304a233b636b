//! Carries what a session has learnt to another process.

use super::Session;
use super::pipeline::Pipeline;
use crate::snapshot::Snapshot;

impl Session {
    /// Saves everything but cached results and what the driver has set. The client's provenance
    /// goes with the ledger, which keeps it from now on and may be saved before or after.
    pub fn suspend(self) -> Snapshot {
        let Pipeline {
            context,
            requests,
            knowledge,
            receipts,
            confined,
        } = &self.pipeline;
        knowledge
            .provenance
            .leave_with(&context.ledger, &context.peers);
        let receipt_count = receipts.as_ref().map_or(0, |receipts| receipts.count);
        Snapshot::new()
            .with("numbering", &(requests.last_key, receipt_count))
            .with("client requests", &requests.client)
            .with("server requests", &requests.server)
            .with("refused requests", &requests.refused)
            .with("facts", &knowledge.cedar)
            .with("provenance", &knowledge.provenance)
            .with("catalogue", &knowledge.catalogue)
            .with("input schemas", &knowledge.inputs)
            .with("changed tools", &knowledge.changed_tools)
            .with("hidden tools", &knowledge.hidden_tools)
            .with("retries", &knowledge.retries)
            .with("compression", &self.optimiser)
            .with("confinement", confined)
            .with("server info", &knowledge.server_info)
    }

    /// About how many bytes it remembers: the size of those parts of its saved form that can grow.
    pub fn snapshot_bytes(&self) -> usize {
        let Pipeline {
            requests,
            knowledge,
            ..
        } = &self.pipeline;
        let requests = (&requests.client, &requests.server, &requests.refused);
        let tools = (
            &knowledge.catalogue,
            &knowledge.changed_tools,
            &knowledge.hidden_tools,
        );
        crate::snapshot::size_of(&(
            requests,
            tools,
            &knowledge.inputs,
            &knowledge.cedar,
            &knowledge.retries,
            &self.optimiser,
        ))
    }

    /// For a new session that has its groups and keeps its receipts, on a ledger that is restored.
    /// Returns the names of the parts that could not be read. A rule that reads a lost fact denies.
    pub fn restore(&mut self, mut snapshot: Snapshot, is_same_policy: bool) -> Vec<String> {
        let Pipeline {
            context,
            requests,
            knowledge,
            receipts,
            confined,
        } = &mut self.pipeline;
        if let Some((last_key, count)) = snapshot.take("numbering") {
            requests.last_key = last_key;
            if let Some(receipts) = receipts {
                receipts.count = count;
            }
            // Only with the counter: without it, their keys would be given out again.
            snapshot.put_back("client requests", &mut requests.client);
            snapshot.put_back("server requests", &mut requests.server);
        }
        snapshot.put_back("refused requests", &mut requests.refused);
        knowledge.cedar = snapshot
            .take("facts")
            .unwrap_or_else(crate::rules::cedar::Memory::lost);
        snapshot.put_back("provenance", &mut knowledge.provenance);
        knowledge.provenance.rejoin(&context.ledger, &context.peers);
        snapshot.put_back("catalogue", &mut knowledge.catalogue);
        snapshot.put_back("input schemas", &mut knowledge.inputs);
        snapshot.put_back("changed tools", &mut knowledge.changed_tools);
        snapshot.put_back("hidden tools", &mut knowledge.hidden_tools);
        snapshot.put_back("retries", &mut knowledge.retries);
        snapshot.put_back("compression", &mut self.optimiser);
        snapshot.put_back("confinement", confined);
        snapshot.put_back("server info", &mut knowledge.server_info);
        if let Some(optimiser) = self.optimiser.as_mut().filter(|_| !is_same_policy) {
            optimiser.invalidate();
        }
        snapshot.unread()
    }
}
