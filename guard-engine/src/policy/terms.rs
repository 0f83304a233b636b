//! What the rules say of one tool, before any call to it is known.

use super::Policy;
use super::cedar::CedarRule;
use crate::model::Decision;

/// The rules that a call to one tool will have to pass, as `validate` shows them.
#[derive(Debug, Default)]
pub struct ToolConditions {
    /// The ids of the Cedar rules that read nothing of a call, so that any call shows what they do.
    pub settled: Vec<String>,
    /// What a call has to keep to, each starting with its rule's id.
    pub conditions: Vec<String>,
}

impl Policy {
    pub fn conditions_of(
        &self,
        server: &str,
        user: &str,
        groups: &[String],
        tool: &str,
    ) -> ToolConditions {
        let rules = self.rules_for(server, &self.roles_of(user, groups));
        let mut terms = ToolConditions::default();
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
                .partition(|rule| reads_call(rule));
            terms
                .settled
                .extend(settled.iter().map(|rule| rule.cause.id.to_string()));
            needs_permit |= open.iter().any(|rule| rule.decision == Decision::Allow);
            conditions.extend(open.iter().map(|rule| match rule.decision {
                Decision::Allow => format!("{}: may permit", rule.cause.id),
                decision => format!("{}: may {}", rule.cause.id, decision.as_str()),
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
        || records.any(|reads| reads.is_whole || !reads.members.is_empty())
}
