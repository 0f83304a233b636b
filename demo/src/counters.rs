//! The agent's Prometheus page.

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// One scrape of the agent's metrics.
pub struct Counters {
    page: String,
}

impl Counters {
    pub async fn scrape(address: &str) -> Result<Self> {
        let mut stream = TcpStream::connect(address).await?;
        // HTTP/1.0, so the answer is not chunked and ends with the connection.
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        let mut page = String::new();
        stream.read_to_string(&mut page).await?;
        Ok(Self { page })
    }

    /// Prints the sample of `metric` that has all these label values, and checks its count.
    pub fn show(&self, metric: &str, labels: &[&str], count: u32) -> Result<()> {
        let name = format!("mcp_guard_{metric}{{");
        let sample = self
            .page
            .lines()
            .filter(|line| line.starts_with(&name))
            .find(|line| {
                labels
                    .iter()
                    .all(|label| line.contains(&format!("\"{label}\"")))
            })
            .with_context(|| format!("no {metric} with {labels:?} in:\n{}", self.page))?;
        println!("  {sample}");
        let as_expected = sample.ends_with(&format!(" {count}"));
        ensure!(as_expected, "that counter should be {count}");
        Ok(())
    }
}
