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
use guard_engine::{Policy, Selector, own_name, read_yaml};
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

struct Servers<'a> {
    in_use: &'a Policy,
    by_name: BTreeMap<String, Usage>,
}

impl Servers<'_> {
    fn of(&mut self, receipt: &Payload<'_>) -> Option<&mut Usage> {
        let name = own_name(receipt.server.as_deref()?);
        // A server is called after its package until the policy names it. Both are one entry,
        // since of two with the same `match` only the first would apply.
        let is_unnamed = receipt.package.as_deref() == Some(name);
        let name = (is_unnamed.then(|| entry_for_package(self.in_use, name)))
            .flatten()
            .unwrap_or(name);
        let has_room = self.by_name.len() < MAX_SERVERS || self.by_name.contains_key(name);
        has_room.then(|| self.by_name.entry(name.into()).or_default())
    }

    fn add_call(&mut self, call: Call) {
        let receipt = Payload::of(&call.line).unwrap_or_default();
        if let Some(usage) = self.of(&receipt) {
            usage.add_call(&receipt, &call);
        }
    }
}

/// The name that the policy gives to every process of this package, if it does not tell them apart.
fn entry_for_package<'a>(policy: &'a Policy, package: &str) -> Option<&'a str> {
    let entries = Vec::from_iter(policy.servers().filter(|entry| {
        entry.name() == package || (entry.selector()).is_some_and(|it| it.matches_package(package))
    }));
    let name = entries.first()?.name();
    let is_narrow = |it: &Selector| it.command.is_some() || it.matches_version(None).is_none();
    (entries.iter())
        .all(|entry| entry.name() == name && !entry.selector().is_some_and(is_narrow))
        .then_some(name)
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
    let mut servers = Servers {
        in_use: &in_use.policy,
        by_name: BTreeMap::new(),
    };
    let mut calls = CallCollector::default();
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
    let mut servers = servers.by_name;
    servers.retain(|_, usage| usage.calls + usage.flagged + usage.failed > 0);
    ensure!(!servers.is_empty(), "the record has no call to learn from");
    if servers.len() >= MAX_SERVERS {
        log::warn!("only {MAX_SERVERS} servers are learnt at a time: choose some with --server");
    }
    let text = policy::write(&servers, &in_use.policy);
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
