//! What the rules say of one tool, before any call to it is known.

use super::Policy;
use crate::Decision;

#[derive(Debug, Default)]
pub struct Terms {
    /// The Cedar rules that meet every call, by id.
    pub certain: Vec<(String, Decision)>,
    /// What a call has to keep to, each starting with its rule's id.
    pub conditions: Vec<String>,
}

impl Policy {
    pub fn terms_of(&self, server: &str, user: &str, groups: &[String], tool: &str) -> Terms {
        let rules = self.rules_for(server, &self.roles_of(user, groups));
        let mut terms = Terms::default();
        let conditions = &mut terms.conditions;
        let rates = rules.rate_limit.of_tool(tool);
        conditions.extend(rates.map(|rate| format!("rate_limit.tool: {rate}")));
        for limit in rules.arguments.of_tool(tool) {
            let name = &limit.name;
            let required = limit
                .required
                .then(|| format!("arguments.required: {name}"));
            let length = limit
                .max_length
                .map(|most| format!("arguments.max_length: {name}, {most}"));
            let pattern = (limit.pattern.as_ref())
                .map(|(typed, _)| format!("arguments.pattern: {name}, {typed}"));
            conditions.extend([required, length, pattern].into_iter().flatten());
        }
        terms
    }
}
