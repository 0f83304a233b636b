//! Compiles the policies that the sets run under.

use std::sync::Arc;

use anyhow::{Context, Result};
use guard_engine::{DEFAULT_POLICY, Policy};
use serde_json::Value;

/// Compiles the sets' policies, and keeps the names of what it had to leave out.
#[derive(Default)]
pub struct Policies {
    left_out: Vec<String>,
}

impl Policies {
    pub fn without(keys: &[String]) -> Self {
        Self {
            left_out: keys.to_vec(),
        }
    }

    pub fn compile(&self, mut source: Value) -> Result<Arc<Policy>> {
        self.prune(&mut source);
        // JSON is YAML.
        let policy = Policy::parse("policy", format!("{source:#}").as_bytes());
        let policy = policy.context("the set's policy is refused (--without KEY drops a key)")?;
        Ok(Arc::new(policy))
    }

    fn prune(&self, source: &mut Value) {
        if let Value::Object(section) = source {
            section.retain(|key, _| !self.left_out.contains(key));
            section.values_mut().for_each(|value| self.prune(value));
        }
    }
}

pub fn built_in() -> Result<Arc<Policy>> {
    Ok(Arc::new(Policy::parse(
        "default.yaml",
        DEFAULT_POLICY.as_bytes(),
    )?))
}
