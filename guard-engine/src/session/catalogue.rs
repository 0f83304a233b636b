//! What a session has learnt about its server's tools.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::detect::values::CustomType;
use crate::json::{Kind, Value};
use crate::placeholder::Access;
use crate::rules::OutputSchema;
use crate::sanitise::sanitised_with;

const MAX_SCHEMAS: usize = 4096;
const MAX_SCHEMA_BYTES: usize = 2 << 20;
const MAX_TASKS: usize = 1024;
const MAX_TASK_ACCESSES: usize = 64;

/// A name of any length in eight bytes. Only the server could gain from a collision, and it
/// writes the schemas anyway.
fn digest(name: &str) -> u64 {
    crate::snapshot::digest(name.as_bytes())
}

pub fn digest_of(object: Value<'_>, key: &str) -> Option<u64> {
    Some(digest(&object.hint(key)?.as_str()?.decode()))
}

/// The tool that a message is about.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tool {
    /// Safe to log.
    pub label: Arc<str>,
    pub digest: u64,
}

impl Tool {
    /// The tool that a call's params name.
    pub fn called(params: Value<'_>, custom: &[Arc<CustomType>]) -> Option<Self> {
        let name = params.hint("name")?.as_str()?.decode();
        let is_plain = custom.is_empty()
            && name.len() <= 32
            && (name.bytes()).all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        Some(Self {
            label: if is_plain {
                Arc::from(&*name)
            } else {
                sanitised_with(&name, custom).into()
            },
            digest: digest(&name),
        })
    }
}

/// The output schemas of a server's tools, and the tool behind each of its tasks.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Catalogue {
    schemas: HashMap<u64, OutputSchema>,
    schema_bytes: usize,
    /// Some schema did not fit, so a tool that has none here may have one.
    overflowed: bool,
    /// The tool behind each task, oldest first.
    tasks: VecDeque<(u64, Tool)>,
    /// What the latest tasks read or write, oldest first.
    task_accesses: VecDeque<(u64, Arc<Access>)>,
}

impl Catalogue {
    pub fn output_schema(&self, tool: Option<&Tool>) -> &OutputSchema {
        match tool.and_then(|tool| self.schemas.get(&tool.digest)) {
            Some(schema) => schema,
            None if self.overflowed => &OutputSchema::Forgotten,
            None => &OutputSchema::Absent,
        }
    }

    /// The tool behind the task that these params name.
    pub fn tool_of_task(&self, params: Value<'_>) -> Option<Tool> {
        let task = digest_of(params, "taskId")?;
        let known = self.tasks.iter().rfind(|(id, _)| *id == task);
        known.map(|(_, tool)| tool.clone())
    }

    pub fn access_of_task(&self, params: Value<'_>) -> Option<Arc<Access>> {
        let task = digest_of(params, "taskId")?;
        let known = self.task_accesses.iter().rfind(|(id, _)| *id == task);
        known.map(|(_, access)| Arc::clone(access))
    }

    /// Learns from one page of a tool list.
    pub fn learn_tools(&mut self, result: Value<'_>) {
        for tool in result.hint("tools").into_iter().flat_map(Value::elements) {
            let Some(name) = digest_of(tool, "name") else {
                continue;
            };
            if let Some(OutputSchema::Known(old)) = self.schemas.remove(&name) {
                self.schema_bytes -= old.len();
            }
            let schema = tool.hint("outputSchema");
            let Some(schema) = schema.filter(|s| s.kind() != Kind::Null).map(Value::raw) else {
                continue;
            };
            if self.schemas.len() >= MAX_SCHEMAS {
                self.overflowed = true;
            } else if self.schema_bytes + schema.len() > MAX_SCHEMA_BYTES {
                self.schemas.insert(name, OutputSchema::Forgotten);
            } else {
                self.schema_bytes += schema.len();
                self.schemas
                    .insert(name, OutputSchema::Known(schema.into()));
            }
        }
    }

    /// Learns from the result of a call, which may be a task that brings the output later.
    pub fn learn_task(&mut self, result: Value<'_>, tool: &Tool, access: Option<&Arc<Access>>) {
        let Ok([task, id]) = result.fields(["task", "taskId"]) else {
            return;
        };
        let id = id.or_else(|| task?.hint("taskId"));
        if let Some(id) = id.and_then(Value::as_str) {
            if self.tasks.len() >= MAX_TASKS {
                self.tasks.pop_front();
            }
            if self.task_accesses.len() >= MAX_TASK_ACCESSES {
                self.task_accesses.pop_front();
            }
            let id = digest(&id.decode());
            self.tasks.push_back((id, tool.clone()));
            (self.task_accesses).extend(access.map(|access| (id, Arc::clone(access))));
        }
    }
}
