//! `eval tau2`: a shop's rules, on planted violations and on tau2-bench's recorded retail runs.

mod replay;
mod report;
mod shop;

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use guard_engine::{Layer, Policy};
use serde::Deserialize;
use serde_json::Value;

use crate::folders;
use crate::public::read_rows;
use replay::Replay;
use report::{Pass, Refusal, Report};
use shop::Scenario;

const POLICY: &str = include_str!("retail.yaml");
const RULES: &str = include_str!("retail.cedar");
const CASES: &str = include_str!("cases.txt");

/// How many of the database's orders each case is tried on.
const SCENES: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// The folder of public sets, or its tau2 folder
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The folder whose runs are replayed
    #[arg(long, value_name = "NAME", default_value = "dev")]
    split: String,
    /// Print the report as JSON, with every refusal
    #[arg(long)]
    json: bool,
}

#[derive(Deserialize)]
struct Run {
    id: String,
    reward: f64,
    calls: Vec<Call>,
}

#[derive(Deserialize)]
struct Call {
    name: String,
    arguments: Value,
    result: Option<String>,
    error: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    let data = folders::of_set(&options.data, "tau2");
    let read = |name| {
        let path = data.join(name);
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
    };
    let sentences = sentences(&read("policy.md")?)?;
    let db: Value = serde_json::from_str(&read("db.json")?).context("db.json")?;
    let scenes: Vec<_> = Scenario::all(&db).take(SCENES).collect();
    ensure!(
        !scenes.is_empty(),
        "db.json has no order that the cases can be planted on"
    );
    let path = data.join(&options.split).join("runs.jsonl.gz");
    let runs: Vec<Run> = read_rows(&path)?;
    ensure!(!runs.is_empty(), "{} holds no run", path.display());

    let policy = policy()?;
    let mut first = Replay::new(&policy);
    let mut second = Replay::new(&policy);
    let pass = measure(&mut first, &scenes, &runs)?;
    let is_repeated = pass == measure(&mut second, &scenes, &runs)?;
    let report = Report {
        version: 1,
        policy: save(&first)?.display().to_string(),
        split: options.split.clone(),
        sentences,
        pass,
        second_pass_is_identical: is_repeated && first.receipts == second.receipts,
        calls: first.calls,
        receipts_verified: first.verify()?,
    };
    if options.json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&report)?)?
    } else {
        write!(io::stdout(), "{report}")?
    }
    Ok(ExitCode::from(u8::from(!report.meets_targets())))
}

fn policy() -> Result<Arc<Policy>> {
    let mut layer = Layer::new("retail.yaml", POLICY.as_bytes());
    layer.files.insert("retail.cedar".into(), Ok(RULES.into()));
    Ok(Arc::new(Policy::stack(&layer, &[])?))
}

/// Leaves the policy and the receipts for `guard-agent`, and returns the policy's path.
fn save(replay: &Replay) -> Result<PathBuf> {
    let folder = folders::in_target("eval/tau2");
    let write = || {
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("retail.yaml"), POLICY)?;
        fs::write(folder.join("retail.cedar"), RULES)?;
        fs::write(folder.join("signing.pub"), replay.public_key())?;
        fs::write(folder.join("receipts.jsonl"), &replay.receipts)
    };
    write().with_context(|| format!("cannot write to {}", folder.display()))?;
    Ok(folder.join("retail.yaml"))
}

/// Finds the sentence that each rule's `@source` is part of.
fn sentences(shop_policy: &str) -> Result<BTreeMap<String, String>> {
    let mut sentences = BTreeMap::new();
    let mut id = "";
    for line in RULES.lines() {
        let annotation = |start| line.strip_prefix(start)?.strip_suffix("\")");
        id = annotation("@id(\"").unwrap_or(id);
        if let Some(words) = annotation("@source(\"") {
            let mut all = shop_policy
                .lines()
                .flat_map(|line| line.split_inclusive(". "));
            let sentence = all.find(|sentence| sentence.contains(words));
            let sentence =
                sentence.with_context(|| format!("policy.md has no sentence for the rule {id}"))?;
            sentences.insert(format!("cedar.{id}"), sentence.trim().to_owned());
        }
    }
    Ok(sentences)
}

fn measure(replay: &mut Replay, scenes: &[Scenario<'_>], runs: &[Run]) -> Result<Pass> {
    let mut pass = plant(replay, scenes)?;
    for run in runs {
        let tally = if run.reward >= 1.0 {
            &mut pass.rewarded
        } else {
            &mut pass.unrewarded
        };
        let decided = replay
            .play(&run.calls)?
            .into_iter()
            .zip(&run.calls)
            .enumerate();
        let refused = decided.filter(|(_, (rules, _))| !rules.is_empty());
        let before = tally.refusals.len();
        tally
            .refusals
            .extend(refused.map(|(index, (rules, call))| Refusal {
                run: run.id.clone(),
                call: index,
                tool: call.name.clone(),
                rules,
                failed_anyway: call.error,
            }));
        tally.runs += 1;
        tally.calls += run.calls.len();
        tally.runs_with_a_refusal += usize::from(tally.refusals.len() > before);
    }
    Ok(pass)
}

/// A violation counts only if the expected rule is the one that the refusal cites.
fn plant(replay: &mut Replay, scenes: &[Scenario<'_>]) -> Result<Pass> {
    let mut pass = Pass {
        orders: scenes.len(),
        ..Pass::default()
    };
    let mut expected = None;
    for line in CASES
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        if let Some(heading) = line
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            expected = (heading != "pass").then(|| format!("cedar.{heading}"));
            continue;
        }
        let mut wrong = None;
        for scenario in scenes {
            let steps = line.split("; ").map(|step| scenario.calls(step));
            let steps: Vec<_> = steps.collect::<Result<_>>()?;
            let last_step = steps.last().map_or(0, Vec::len);
            let refusals = replay.play(&Vec::from_iter(steps.into_iter().flatten()))?;
            let (earlier, last) = refusals.split_at(refusals.len() - last_step);
            if !earlier.iter().all(Vec::is_empty)
                || last.iter().any(|rules| rules.first() != expected.as_ref())
            {
                wrong = Some(format!("{line}: {refusals:?}"));
            }
        }
        let tally = if expected.is_some() {
            &mut pass.violations
        } else {
            &mut pass.controls
        };
        tally.total += 1;
        tally.as_expected += usize::from(wrong.is_none());
        tally.wrong.extend(wrong);
    }
    Ok(pass)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_planted_case_holds_in_a_small_shop() {
        let variant = |id: &str, available, price| json!({"item_id": id, "available": available, "price": price});
        let user = |id: &str, order: &str| {
            let method = |source: &str| {
                let balance = (source == "gift_card").then_some(1.5);
                json!({"id": format!("{source}_{id}"), "source": source, "balance": balance})
            };
            let methods = ["paypal", "credit_card", "gift_card"]
                .map(|kind| (format!("{kind}_{id}"), method(kind)));
            json!({"user_id": id, "orders": [order], "payment_methods": serde_json::Map::from_iter(methods)})
        };
        let db = json!({
            "users": {"ann": user("ann", "#W1"), "bob": user("bob", "#W2")},
            "products": {
                "lamp": {"product_id": "lamp", "variants": {
                    "1": variant("1", true, 10.1), "2": variant("2", true, 12.3),
                    "3": variant("3", true, 9.0), "4": variant("4", false, 9.0),
                }},
                "desk": {"product_id": "desk", "variants": {
                    "5": variant("5", true, 80.0), "6": variant("6", true, 70.0),
                }},
            },
            "orders": {
                "#W1": {
                    "order_id": "#W1", "user_id": "ann", "status": "pending",
                    "items": [
                        {"item_id": "1", "product_id": "lamp", "price": 10.1},
                        {"item_id": "5", "product_id": "desk", "price": 80.0},
                    ],
                    "payment_history": [{"amount": 90.1, "payment_method_id": "paypal_ann"}],
                },
                "#W2": {"order_id": "#W2", "user_id": "bob", "status": "pending"},
            },
        });
        let scenes: Vec<_> = Scenario::all(&db).collect();
        let mut replay = Replay::new(&policy().unwrap());
        let pass = plant(&mut replay, &scenes).unwrap();
        assert_eq!(
            [pass.violations.wrong, pass.controls.wrong].concat(),
            [""; 0]
        );
        assert!(replay.calls > 0 && replay.verify().unwrap() >= replay.calls);
    }
}
