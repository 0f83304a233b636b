//! An MCP server that needs no handshake and acts on anything it can parse.
//!
//! It has the bad habits of real servers, so that whatever slips past the guard shows in its
//! records: it ends a line at CR too, repairs invalid UTF-8, lets the last duplicate key win, and
//! runs batches, notifications and a last line with no LF.

mod http;
mod input;
mod methods;
mod network;
mod output;
mod quirks;

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use mock_server::{ACTED, Options, RECEIVED};

use crate::methods::Methods;

fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let folder = PathBuf::from(args.next().context("usage: mock-server FOLDER [OPTIONS]")?);
    let options: Options = serde_json::from_str(args.next().as_deref().unwrap_or("{}"))?;
    let record = |name| {
        File::options()
            .create(true)
            .append(true)
            .open(folder.join(name))
    };
    let mut received = record(RECEIVED)?;
    let mut methods = Methods::new(record(ACTED)?);

    // A test runner that was started in the background has passed on that SIGINT is ignored.
    signal_hook::flag::register_conditional_default(
        signal_hook::consts::SIGINT,
        std::sync::Arc::new(true.into()),
    )?;
    output::STYLE.get_or_init(|| options.write_style);
    options.quirks.into_iter().try_for_each(quirks::adopt)?;
    methods::perform(options.on_start)?;
    if let Some(address) = options.listen {
        return http::serve(&address, &folder, options.read_style, &received, methods);
    }
    let mut line = Vec::new();
    input::read_all(options.read_style, options.input_descriptor, |chunk| {
        received.write_all(chunk)?;
        let mut rest = chunk;
        while let Some(end) = memchr::memchr2(b'\n', b'\r', rest) {
            let (tail, following) = rest.split_at(end + 1);
            line.extend_from_slice(tail);
            methods.serve_line(&std::mem::take(&mut line))?;
            rest = following;
        }
        line.extend_from_slice(rest);
        Ok(())
    })?;
    methods.serve_line(&line)?;
    methods::perform(options.on_eof)
}
