//! To be written.

#[derive(clap::Args)]
pub struct Options {}

pub fn run(_: &Options) -> anyhow::Result<std::process::ExitCode> {
    anyhow::bail!("not built yet")
}
