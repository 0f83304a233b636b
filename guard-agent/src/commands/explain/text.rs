//! An explanation, for a person.

use guard_engine::{Decision, visible};
use guard_host::receipts::Payload;

use super::{Explanation, Finding};
use crate::yaml::Document;

pub fn of(receipt: &Payload<'_>, explanation: &Explanation<'_>) -> String {
    let what = match (
        receipt.direction.as_deref(),
        receipt.tool().or(receipt.method.as_deref()),
    ) {
        (Some("to_server"), Some(name)) => format!("a call of {name}"),
        (Some(_), Some(name)) => format!("what the server sent for {name}"),
        _ => format!(
            "an event of the kind `{}`",
            receipt.event.as_deref().unwrap_or("unknown")
        ),
    };
    let mut lines = vec![format!("Receipt {} is for {what}.", receipt.id())];
    let targets = explanation.targets.join(", ");
    lines.extend(details([
        ("time", Some(&receipt.issued_at)),
        ("user", receipt.user.as_deref()),
        ("server", receipt.server.as_deref()),
        (
            "targets",
            Some(&*targets).filter(|targets| !targets.is_empty()),
        ),
        ("detail", receipt.detail.as_deref()),
    ]));
    for finding in &explanation.findings {
        lines.extend([String::new(), sentence(finding)]);
        lines.extend(details([
            ("at", finding.at),
            (
                "tool",
                finding.tool.filter(|tool| Some(*tool) != receipt.tool()),
            ),
            ("target", finding.target),
            ("excerpt", finding.excerpt),
            ("fingerprint", finding.fingerprint),
            ("set by", finding.set_by),
        ]));
        for sign in finding.signs {
            let words: Vec<_> = sign
                .words
                .iter()
                .map(|words| format!("“{words}”"))
                .collect();
            let text = format!("{} {}", sign.sign, words.join(" "));
            lines.extend(details([("sign", Some(text.trim_end()))]));
        }
    }
    let remark = match (&*explanation.findings, &*explanation.exceptions) {
        ([], _) => "No rule acted on it.",
        (_, []) => {
            "No exception lifts this. Where a line of the policy has set the rule, change that line."
        }
        _ if explanation.has_evidence => {
            "If this is a false alarm, add this to the first layer of the policy:"
        }
        _ => {
            "Its evidence was not kept, or has been deleted or changed. So this exception is for any \
             value:"
        }
    };
    lines.extend([String::new(), remark.into(), String::new()]);
    let mut text = Document(lines.iter().map(|line| visible(line) + "\n").collect());
    if !explanation.exceptions.is_empty() {
        text.open(0, "exceptions");
        (explanation.exceptions.iter()).for_each(|exception| text.item(1, exception, ""));
    }
    text.0
}

fn sentence(finding: &Finding<'_>) -> String {
    let verb = match finding.action {
        Decision::Allow => "noted it",
        Decision::Warn => "warned of it",
        Decision::Redact => "removed a part of it",
        Decision::Hold => "held it for approval",
        Decision::Block => "refused it",
    };
    let is_hypothetical = finding.is_observed && finding.action > Decision::Warn;
    let mood = if is_hypothetical { "would have " } else { "" };
    let reason = finding.reason.map(|reason| format!(", because {reason}"));
    format!(
        "{} {mood}{verb}{}.",
        finding.rule,
        reason.unwrap_or_default()
    )
}

fn details<const N: usize>(rows: [(&str, Option<&str>); N]) -> impl Iterator<Item = String> {
    rows.into_iter()
        .filter_map(|(label, text)| Some(format!("  {label:12} {}", text?)))
}
