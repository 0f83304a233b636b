//! What a session has learnt from the messages that went through it.

use super::assess::Assessment;
use super::catalogue::Catalogue;
use super::inputs::InputSchemas;
use crate::json::Value;
use crate::mcp::Method;
use crate::rules::{ChangedTools, HiddenTools, Retries, cedar, provenance};
use crate::sanitise::sanitised;

/// The state that rules read. Only a settled message changes it.
#[derive(Debug, Default)]
pub struct Knowledge {
    pub cedar: cedar::Memory,
    pub provenance: provenance::Memory,
    pub catalogue: Catalogue,
    pub inputs: InputSchemas,
    pub changed_tools: ChangedTools,
    pub hidden_tools: HiddenTools,
    pub retries: Retries,
    /// The name and version that the server gives itself.
    pub server_info: Option<String>,
}

impl Knowledge {
    /// Learns about the server and its tools from one of its results.
    pub fn learn_result(&mut self, reply: &Assessment<'_>, result: Value<'_>) {
        if self.server_info.is_none() {
            self.server_info = server_info(reply.method, result);
        }
        match (reply.method, &reply.tool) {
            (Method::ListTools | Method::Unknown, _) => {
                self.catalogue.learn_tools(result);
                self.inputs.learn_tools(result);
            }
            (Method::CallTool, Some(tool)) => {
                self.catalogue
                    .learn_task(result, tool, reply.access.as_ref())
            }
            _ => {}
        }
    }
}

fn server_info(method: Method, result: Value<'_>) -> Option<String> {
    let info = match method {
        Method::Initialize | Method::Discover => result.hint("serverInfo"),
        _ => None,
    };
    let info = info.or_else(|| {
        result
            .hint("_meta")?
            .hint("io.modelcontextprotocol/serverInfo")
    })?;
    let text = |key| Some(sanitised(&info.hint(key)?.as_str()?.decode()));
    Some(
        [Some(text("name")?), text("version")]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" "),
    )
}
