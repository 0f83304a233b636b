//! Sets that other people made. They are read at run time, and none is in the repository.

pub mod files;
pub mod json_parsing;
pub mod mcp_guard;
mod mcp_guard_config;
pub mod pii_texts;
pub mod tools;
pub mod traffic;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use flate2::read::MultiGzDecoder;
use serde::de::DeserializeOwned;

/// Reads a file of JSON values, through gzip if its name says so.
pub fn read_rows<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let read = || -> Result<Vec<T>> {
        let file = File::open(path)?;
        let mut input: Box<dyn Read> =
            if path.extension().is_some_and(|extension| extension == "gz") {
                Box::new(MultiGzDecoder::new(file))
            } else {
                Box::new(file)
            };
        let mut text = String::new();
        input.read_to_string(&mut text)?;
        let rows = serde_json::Deserializer::from_str(&text).into_iter();
        Ok(rows.collect::<Result<_, _>>()?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
