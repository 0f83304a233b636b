//! Makes an allowed, a redacted and a blocked call, and fails unless each is what it claims.

use anyhow::{Context, Result, ensure};
use rmcp::model::{CallToolRequestParams, JsonObject};
use rmcp::transport::TokioChildProcess;
use rmcp::{Peer, RoleClient, ServiceExt};
use tokio::process::Command;

use crate::counters::Counters;
use crate::server::ADAS_SSN;

pub async fn run() -> Result<()> {
    let metrics = std::env::var("GUARD_AGENT_METRICS")
        .context("the demo is not under the agent: start it with `cargo xtask run`")?;
    let mut server = Command::new(std::env::current_exe()?);
    server.arg("server");
    let session = ().serve(TokioChildProcess::new(server)?).await?;
    println!("\nAn unmodified client has started an unmodified server.\n");

    show_calls(&session).await?;
    show_counters(&Counters::scrape(&metrics).await?)?;
    session.cancel().await?;
    Ok(())
}

async fn show_calls(server: &Peer<RoleClient>) -> Result<()> {
    let before = call(server, "list_customers", None).await?;
    ensure!(before.text == "Ada, Grace", "not allowed: {before:?}");
    before.show("allowed");

    let record = call(server, "get_customer", Some("Ada")).await?;
    let redacted = record.text.contains("[REDACTED:ssn:") && !record.text.contains(ADAS_SSN);
    ensure!(redacted, "not redacted: {record:?}");
    record.show("redacted");

    let deletion = call(server, "delete_customer", Some("Ada")).await?;
    ensure!(deletion.is_error, "not blocked: {deletion:?}");
    deletion.show("blocked");

    let after = call(server, "list_customers", None).await?;
    ensure!(after.text == before.text, "the blocked call ran: {after:?}");
    after.show("allowed");
    Ok(())
}

fn show_counters(counters: &Counters) -> Result<()> {
    println!("\nThe agent's /metrics:\n");
    let calls = |direction, decision| ["customers", "tools/call", direction, decision];
    counters.show("messages_total", &calls("to_server", "allow"), 3)?;
    counters.show("messages_total", &calls("to_client", "redact"), 1)?;
    counters.show("messages_total", &calls("to_server", "block"), 1)?;
    counters.show("blocked_total", &["delete_customer", "tools.deny"], 1)?;
    counters.show("sessions", &["customers", "enforced"], 1)?;
    println!();
    Ok(())
}

#[derive(Debug)]
struct Answer {
    call: String,
    text: String,
    is_error: bool,
}

impl Answer {
    fn show(&self, verdict: &str) {
        println!("  {verdict:<9} {:<21} {}", self.call, self.text);
    }
}

async fn call(server: &Peer<RoleClient>, tool: &'static str, name: Option<&str>) -> Result<Answer> {
    let arguments = JsonObject::from_iter(name.map(|name| ("name".into(), name.into())));
    let request = CallToolRequestParams::new(tool).with_arguments(arguments);
    let result = server.call_tool(request).await?;
    let texts = result.content.iter().filter_map(|block| block.as_text());
    Ok(Answer {
        call: format!("{tool}({})", name.unwrap_or_default()),
        text: texts.map(|block| block.text.as_str()).collect(),
        is_error: result.is_error == Some(true),
    })
}
