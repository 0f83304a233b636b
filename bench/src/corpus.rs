//! Real source code and prose, cut into the results that a server gives.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{Bench, peers};

/// The most of each kind that is read.
const MAX_BYTES: usize = 4 << 20;
pub const LARGE_BYTES: usize = 64_000;
pub const SMALL_BYTES: usize = 100;

/// The kind of text that a corpus holds.
#[derive(Clone, Copy, Debug)]
pub enum Kind {
    Source,
    Prose,
}

/// Real text of one kind, from which results are cut.
pub struct Corpus(pub String);

impl Corpus {
    pub fn load(bench: &Bench, kind: Kind) -> Result<Self> {
        let extension = match kind {
            Kind::Source => "rs",
            Kind::Prose => "md",
        };
        let entries = bench
            .corpus
            .iter()
            .flat_map(|folder| walkdir::WalkDir::new(folder).sort_by_file_name());
        let mut files: Vec<_> = entries
            .flatten()
            .map(walkdir::DirEntry::into_path)
            .collect();
        files.retain(|path| path.extension().is_some_and(|found| found == extension));
        fastrand::Rng::with_seed(1).shuffle(&mut files);
        let mut text = String::new();
        for content in files
            .iter()
            .filter_map(|path| fs::read_to_string(path).ok())
        {
            // No one generated file is to stand for the rest.
            text.push_str(cut(&content, LARGE_BYTES));
            if text.len() >= MAX_BYTES {
                break;
            }
        }
        ensure!(
            text.len() >= 4 * LARGE_BYTES,
            "the corpus has too little in .{extension} files"
        );
        Ok(Self(text))
    }

    /// Consecutive pieces of `bytes` each.
    pub fn pieces(&self, bytes: usize) -> impl Iterator<Item = &str> {
        let mut rest = self.0.as_str();
        std::iter::from_fn(move || {
            let piece = (rest.len() >= bytes).then(|| cut(rest, bytes))?;
            rest = rest.get(piece.len()..)?;
            Some(piece)
        })
    }

    /// A server whose results are pieces of `bytes` each, which it reads from a new file in `folder`.
    pub fn server(&self, bytes: usize, folder: &Path) -> Result<Server> {
        Server::of(self.pieces(bytes).take(256), folder)
    }
}

/// The file of results that a benchmark's server answers with.
pub struct Server(PathBuf);

impl Server {
    pub fn of<'a>(texts: impl Iterator<Item = &'a str>, folder: &Path) -> Result<Self> {
        let results: Vec<_> = texts.map(|text| text_result(text).to_string()).collect();
        let path = tempfile::NamedTempFile::new_in(folder)?
            .into_temp_path()
            .keep()?;
        fs::write(&path, results.join("\n"))?;
        Ok(Self(path))
    }

    pub fn command(&self) -> Result<Command> {
        let mut command = peers::command("serve")?;
        command.arg(&self.0);
        Ok(command)
    }
}

pub fn text_result(text: &str) -> serde_json::Value {
    json!({"content": [{"type": "text", "text": text}]})
}

pub fn cut(text: &str, bytes: usize) -> &str {
    text.get(..text.floor_char_boundary(bytes))
        .unwrap_or_default()
}
