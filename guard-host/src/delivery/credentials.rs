//! Reads a sink's URL and headers from their files, afresh for each request. No error quotes them.

use std::{fs::File, io::Read, os::unix::fs::OpenOptionsExt};

use anyhow::{Context, ensure};
use guard_engine::{Sink, SinkAddress, SinkKind, visible};
use url::Url;

const MAX_BYTES: u64 = 16 << 10;

pub fn url(sink: &Sink) -> anyhow::Result<String> {
    let parse = |text: &str| {
        let url = Url::parse(text.trim()).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.filter(|_| !text.trim().contains(char::is_whitespace));
        Ok(url.context("expected one http or https URL")?.into())
    };
    match &sink.address {
        SinkAddress::Url(url) => Ok(url.clone()),
        SinkAddress::File(path) => read(path, parse),
    }
}

pub fn headers(sink: &Sink) -> anyhow::Result<Vec<(String, String)>> {
    match &sink.kind {
        SinkKind::Otlp {
            headers_file: Some(path),
        } => read(path, parse_headers),
        _ => Ok(Vec::new()),
    }
}

fn parse_headers(text: &str) -> anyhow::Result<Vec<(String, String)>> {
    let lines = (1..).zip(text.lines().map(str::trim));
    let lines = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let header = |(number, line): (usize, &str)| {
        let is_in_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let (name, value) = (line.split_once(':'))
            .map(|(name, value)| (name.trim(), value.trim()))
            .filter(|(name, _)| !name.is_empty() && name.bytes().all(is_in_name))
            .filter(|(_, value)| value.bytes().all(|byte| matches!(byte, b' '..=b'~')))
            .with_context(|| format!("line {number} is not `Name: value` in plain ASCII"))?;
        Ok((name.to_owned(), value.to_owned()))
    };
    lines.map(header).collect()
}

fn read<T>(path: &str, parse: impl FnOnce(&str) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let read = || {
        // Opening a FIFO would wait for its writer.
        let file = (File::options().read(true))
            .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
            .open(path)?;
        let found = file.metadata()?;
        ensure!(found.is_file(), "it is not a regular file");
        ensure!(found.len() <= MAX_BYTES, "it is larger than 16 KiB");
        let mut bytes = Vec::new();
        file.take(MAX_BYTES).read_to_end(&mut bytes)?;
        let text = str::from_utf8(&bytes).ok().context("save it as UTF-8")?;
        parse(text.trim_start_matches('\u{feff}'))
    };
    read().with_context(|| format!("cannot use {}", visible(path)))
}
