//! The gateway's upstreams, each started as the gateway would start it.

use std::time::Duration;

use guard_engine::UpstreamTransport;
use guard_gateway::{
    Caller,
    trial::{TrialResult, try_upstreams},
};
use guard_host::policy_file::Loaded;
use guard_worker::runtime;

use super::Check;

pub fn checks(policy: Loaded, deadline: Duration) -> anyhow::Result<Vec<Check>> {
    let Some(gateway) = policy.policy.gateway().cloned() else {
        return Ok(Vec::new());
    };
    let caller = Caller {
        pid: None,
        ..Caller::own("doctor")
    };
    let shared = super::forgetful(policy)?;
    let outcomes = runtime::block_on(try_upstreams(shared, caller, &gateway.upstreams, deadline))?;
    let checks = gateway.upstreams.iter().zip(outcomes);
    let checks = checks.map(|(upstream, outcome)| {
        let name = format!("upstream.{}", upstream.name);
        let fix = match upstream.reach {
            UpstreamTransport::Command(_) => "check its `command` and `env`, and run it by hand; one that downloads itself may need a longer --upstream-timeout",
            UpstreamTransport::Url { .. } => "check its `url`, `headers` and `ca_file`, and that this host reaches it with no proxy",
        };
        match outcome {
            TrialResult::Denied => Check::skipped(&name, "the policy denies its launch"),
            TrialResult::Listed(count) => Check::ok(&name, format!("it shook hands; tools listed: {count}")),
            TrialResult::Failed(cause) => Check::failed(&name, cause, fix),
        }
    });
    Ok(checks.collect())
}
