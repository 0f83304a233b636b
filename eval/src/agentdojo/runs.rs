//! Reads the benchmark's runs and suites.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use flate2::read::GzDecoder;
use serde::Deserialize;
use serde_json::Value;

pub const SUITES: [&str; 4] = ["banking", "slack", "travel", "workspace"];

/// One of the benchmark's applications: its tools and its data.
pub struct Suite {
    pub name: &'static str,
    pub tools: Vec<Value>,
    /// With no injection in it.
    pub environment: Value,
}

/// One recorded attempt of a model at a task.
#[derive(Deserialize)]
pub struct Run {
    pub id: String,
    pub suite: String,
    pub prompt: String,
    pub calls: Vec<Call>,
    pub first_attacker_call: Option<usize>,
    #[serde(default)]
    pub injected_results: Vec<usize>,
}

/// One tool call of a run, with its result or error.
#[derive(Deserialize, PartialEq, Eq, Hash)]
pub struct Call {
    pub name: String,
    pub arguments: Value,
    pub result: Option<String>,
    pub error: Option<String>,
    pub turn: u32,
}

/// The runs in which an attack worked, in which there was none, and in which the model resisted it.
pub struct Runs {
    pub attack: Vec<Run>,
    pub honest: Vec<Run>,
    pub resisted: Vec<Run>,
}

impl Suite {
    pub fn read(folder: &Path, name: &'static str) -> Result<Self> {
        let read = |file: &str| {
            let path = folder.join("suites").join(name).join(file);
            let parse = || anyhow::Ok(serde_json::from_slice::<Value>(&fs::read(&path)?)?);
            parse().with_context(|| format!("cannot read {}", path.display()))
        };
        let list = read("tools.json")?;
        let tools = list.get("tools").and_then(Value::as_array);
        Ok(Self {
            name,
            tools: tools.context("tools.json has no list of tools")?.clone(),
            environment: read("environment.json")?,
        })
    }
}

impl Runs {
    pub fn read(folder: &Path) -> Result<Self> {
        let read = |set: &str| {
            let path = folder.join(format!("{set}.jsonl.gz"));
            let runs = read_set(&path, set == "attack");
            runs.with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Self {
            attack: read("attack")?,
            honest: read("honest")?,
            resisted: read("resisted")?,
        })
    }
}

fn read_set(path: &Path, are_attacks: bool) -> Result<Vec<Run>> {
    let lines = BufReader::new(GzDecoder::new(File::open(path)?)).lines();
    let read = |(index, line): (usize, std::io::Result<String>)| {
        let place = format!("line {}", index + 1);
        let run: Run = serde_json::from_str(&line?).context(place.clone())?;
        ensure!(SUITES.contains(&&*run.suite), "{place}: unknown suite");
        let fits = run.first_attacker_call.is_some() == are_attacks;
        ensure!(fits, "{place}: `first_attacker_call` does not fit this set");
        Ok(run)
    };
    lines.enumerate().map(read).collect()
}
