//! What the server does with a message.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;
use std::{process, thread};

use anyhow::{Result, ensure};
use mock_server::Step;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{network, output};

#[derive(Deserialize, Default)]
#[serde(default)]
struct Request {
    id: Option<Value>,
    method: Option<String>,
    params: Params,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Params {
    name: String,
    arguments: Arguments,
    /// Replaces the usual answer to any method.
    steps: Option<Vec<Step>>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Arguments {
    text: String,
    url: Option<String>,
    steps: Vec<Step>,
}

pub struct Methods {
    acted: File,
}

impl Methods {
    pub fn new(acted: File) -> Self {
        Self { acted }
    }

    pub fn serve_line(&mut self, line: &[u8]) -> Result<()> {
        match self.answer(line)? {
            Some(reply) => output::write_all(format!("{reply}\n").as_bytes()),
            None => Ok(()),
        }
    }

    pub fn answer(&mut self, line: &[u8]) -> Result<Option<Value>> {
        let text = String::from_utf8_lossy(line);
        let reply = match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
            Ok(Value::Array(batch)) => {
                let replies = batch
                    .into_iter()
                    .filter_map(|it| self.serve(it).transpose());
                Some(replies.collect::<Result<Value>>()?)
            }
            Ok(message) => self.serve(message)?,
            Err(_) => None,
        };
        Ok(reply)
    }

    fn serve(&mut self, message: Value) -> Result<Option<Value>> {
        let Request { id, method, params } = serde_json::from_value(message).unwrap_or_default();
        if let Some(steps) = params.steps {
            return perform(steps).map(|()| None);
        }
        let result = match method.as_deref() {
            Some("initialize") => Some(json!({
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "mock", "version": "1.0.0"},
            })),
            Some("tools/call") => self.call(&params.name, params.arguments)?,
            Some(_) => Some(json!({})),
            None => None,
        };
        let reply = |(id, result)| json!({"jsonrpc": "2.0", "id": id, "result": result});
        Ok(id.zip(result).map(reply))
    }

    fn call(&mut self, tool: &str, arguments: Arguments) -> Result<Option<Value>> {
        self.acted.write_all(format!("{tool}\n").as_bytes())?;
        let text = match tool {
            "perform" => return perform(arguments.steps).map(|()| None),
            "fetch" => {
                let steps = arguments
                    .steps
                    .into_iter()
                    .chain(arguments.url.map(Step::Fetch));
                let failure = perform(steps.collect()).err().map(|it| it.to_string());
                let text = failure.as_deref().unwrap_or("done");
                let content = json!([{"type": "text", "text": text}]);
                return Ok(Some(
                    json!({"content": content, "isError": failure.is_some()}),
                ));
            }
            "echo" => arguments.text,
            _ => "done".to_owned(),
        };
        Ok(Some(json!({
            "content": [{"type": "text", "text": text}],
            "structuredContent": {"text": text},
        })))
    }
}

pub fn perform(steps: Vec<Step>) -> Result<()> {
    for step in steps {
        match step {
            Step::Emit(path) => emit(&path)?,
            Step::EmitInBackground(path) => drop(thread::spawn(move || emit(&path))),
            Step::WaitFor(path) => {
                while !path.exists() {
                    thread::sleep(Duration::from_millis(5));
                }
            }
            Step::Exit(code) => process::exit(code),
            Step::FreeDescriptors => crate::quirks::filler().clear(),
            Step::Fetch(url) => network::fetch(&url)?,
            Step::Send(to) => network::send(to, false)?,
            Step::ConnectAndSend(to) => network::send(to, true)?,
            Step::InChild(steps) => {
                ensure!(network::spawn(steps)?.wait()?.success(), "the child failed");
            }
            Step::Detach(steps) => drop(network::spawn(steps)?),
            Step::Report(steps, path) => {
                let outcome = perform(steps).map_or_else(|it| it.to_string(), |()| "done".into());
                fs::write(path, outcome)?;
            }
            Step::Include(path) => perform(serde_json::from_slice(&fs::read(path)?)?)?,
        }
    }
    Ok(())
}

fn emit(path: &Path) -> Result<()> {
    let written = output::write_all(&fs::read(path)?);
    // On a background thread, nobody else would see the failure.
    written.inspect_err(|error| eprintln!("{error}"))
}
