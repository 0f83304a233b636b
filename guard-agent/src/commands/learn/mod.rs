//! `guard-agent learn`: a least-privilege policy from the record.

mod folders;
mod policy;
mod usage;

use std::{
    collections::BTreeMap,
    io::{self, Write},
    process::ExitCode,
};

use anyhow::{Context, ensure};
use guard_engine::{Policy, own_name, read_yaml};
use guard_host::{
    policy_file::Loaded,
    receipts::{Payload, own::Wanted},
    state::StateDir,
};
use usage::Usage;

use crate::{
    cli::Learn,
    record::{Call, CallCollector, Filter, Record, visible_json},
};

/// Servers choose their own names.
const MAX_SERVERS: usize = 256;

#[derive(Default)]
struct Servers(BTreeMap<String, Usage>);

impl Servers {
    fn of(&mut self, receipt: &Payload<'_>) -> Option<&mut Usage> {
        let name = own_name(receipt.server.as_deref()?);
        let has_room = self.0.len() < MAX_SERVERS || self.0.contains_key(name);
        has_room.then(|| self.0.entry(name.into()).or_default())
    }

    fn add_call(&mut self, call: Call) {
        let receipt = Payload::of(&call.line).unwrap_or_default();
        if let Some(usage) = self.of(&receipt) {
            usage.add_call(&receipt, &call);
        }
    }
}

pub fn run(options: &Learn) -> anyhow::Result<ExitCode> {
    let state = options.state.state_dir.as_deref();
    let in_use = Loaded::<Policy>::once(
        options.policy.path.as_deref(),
        StateDir::of_caller(state).ok(),
    )?;
    let wanted = Wanted {
        evidence: true,
        follow: false,
    };
    let filter = Filter::new(&options.filters);
    let (mut servers, mut calls) = (Servers::default(), CallCollector::default());
    Record::open(state, wanted)?
        .showing_progress()?
        .read(|mut entry| {
            calls.add(&filter, &mut entry);
            calls.due().for_each(|call| servers.add_call(call));
            let receipt = entry.receipt;
            if receipt.event.as_deref() == Some("connection")
                && filter.admits(receipt)
                && let Some(usage) = servers.of(receipt)
            {
                usage.add_connection(receipt, entry.evidence());
            }
            Ok(())
        })?;
    calls.drain().for_each(|call| servers.add_call(call));
    servers
        .0
        .retain(|_, usage| usage.calls + usage.flagged + usage.failed > 0);
    ensure!(
        !servers.0.is_empty(),
        "the record has no call to learn from"
    );
    if servers.0.len() >= MAX_SERVERS {
        log::warn!("only {MAX_SERVERS} servers are learnt at a time: choose some with --server");
    }
    let text = policy::write(&servers.0, &in_use.policy);
    Policy::parse("the learnt policy", text.as_bytes())
        .context("try fewer servers, with --server")?;
    match options.json {
        true => {
            let json = read_yaml("the learnt policy", text.as_bytes())?;
            writeln!(io::stdout(), "{}", visible_json(&json.to_string()))?;
        }
        false => io::stdout().write_all(text.as_bytes())?,
    }
    Ok(ExitCode::SUCCESS)
}
