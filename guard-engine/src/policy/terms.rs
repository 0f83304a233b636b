//! What the rules say of one tool, before any call to it is known.

use super::Policy;
use super::cedar::CedarRule;
use crate::Decision;

#[derive(Debug, Default)]
pub struct Terms {
    /// The ids of the Cedar rules that read nothing of a call, so that any call shows what they do.
    pub settled: Vec<String>,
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
        let mut needs_permit = false;
        for set in &rules.cedar.sets {
            let (open, settled): (Vec<_>, Vec<_>) = set
                .rules_for(tool)
                .into_iter()
                .partition(|it| reads_call(it));
            terms
                .settled
                .extend(settled.iter().map(|it| it.cause.id.to_string()));
            needs_permit |= open.iter().any(|it| it.decision == Decision::Allow);
            conditions.extend(open.iter().map(|it| match it.decision {
                Decision::Allow => format!("{}: may permit", it.cause.id),
                decision => format!("{}: may {}", it.cause.id, decision.as_str()),
            }));
        }
        terms
            .settled
            .extend((!needs_permit).then(|| "cedar.no_permit".into()));
        terms
    }
}

fn reads_call(rule: &CedarRule) -> bool {
    let uses = &rule.uses;
    let mut records = [&uses.input, &uses.facts].into_iter();
    uses.request
        || !uses.bare_arguments.is_empty()
        || records.any(|it| it.is_whole || !it.members.is_empty())
}
