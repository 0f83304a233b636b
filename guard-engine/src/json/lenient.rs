//! A streaming scanner for text that may be broken, unfinished or too large to keep.
//!
//! It reports the members near the top of each object, in constant memory, and accepts anything.
//! No message is ever allowed on the strength of what it reports.

use std::mem;

use serde::{Deserialize, Serialize};

use super::{BOM, Document};

/// How many levels of objects are reported.
const LEVELS: usize = 3;

/// A longer key or value is cut here.
const MAX_TOKEN_BYTES: usize = 1024;

/// Receives what a [`Scanner`] sees. Keys are decoded, and values are as written.
pub trait Observer {
    /// A key, last in its path from the top-level object.
    fn key(&mut self, path: &[String]);
    /// A string, number or bare word under a path.
    fn scalar(&mut self, path: &[String], token: &[u8]);
    /// A top-level object has ended, or one that is an element of a top-level array.
    fn end(&mut self);
}

/// How far a [`Scanner`] has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    /// Only white space so far.
    #[default]
    Blank,
    /// The text starts with something other than an object or array, and is not read.
    NotJson,
    Inside,
    /// Every bracket so far is closed.
    Closed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum State {
    #[default]
    Between,
    String,
    Escape,
    Word,
}

/// Reads text that should be JSON, in pieces, and tells an [`Observer`] its outer members.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Scanner {
    progress: Progress,
    state: State,
    token: Vec<u8>,
    /// Open brackets, not counting top-level arrays.
    depth: usize,
    open_batches: usize,
    is_batch: bool,
    /// The current key at each level, for as long as the levels are objects.
    path: Vec<String>,
    /// Whether the next token is a value.
    after_colon: bool,
}

impl Scanner {
    pub fn progress(&self) -> Progress {
        self.progress
    }

    pub fn is_batch(&self) -> bool {
        self.is_batch
    }

    pub fn feed(&mut self, mut bytes: &[u8], observer: &mut impl Observer) {
        while let Some((&byte, rest)) = bytes.split_first() {
            match self.state {
                _ if self.progress == Progress::NotJson => return,
                State::String if byte != b'"' && byte != b'\\' => {
                    let plain = memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len());
                    let (plain, rest) = bytes.split_at(plain);
                    self.keep(plain);
                    bytes = rest;
                    continue;
                }
                State::String if byte == b'"' => {
                    self.keep(&[byte]);
                    self.end_token(observer);
                }
                State::String => self.enter(State::Escape, byte),
                State::Escape => self.enter(State::String, byte),
                State::Word if is_word(byte) => self.keep(&[byte]),
                State::Word => {
                    self.end_token(observer);
                    continue;
                }
                State::Between => self.between(byte, observer),
            }
            bytes = rest;
        }
    }

    fn enter(&mut self, state: State, byte: u8) {
        self.state = state;
        self.keep(&[byte]);
    }

    /// Whether the scanner is directly inside an object that it reports.
    fn is_reporting(&self) -> bool {
        self.depth > 0 && self.depth == self.path.len()
    }

    fn keep(&mut self, bytes: &[u8]) {
        if self.is_reporting() {
            let room = MAX_TOKEN_BYTES - self.token.len();
            self.token.extend(bytes.iter().take(room));
        }
    }

    fn between(&mut self, byte: u8, observer: &mut impl Observer) {
        match byte {
            b'[' if self.depth == 0 => {
                self.is_batch |= self.progress == Progress::Blank;
                self.open_batches += 1;
            }
            b'{' | b'[' => {
                if byte == b'{' && self.depth == self.path.len() && self.depth < LEVELS {
                    self.path.push(String::new());
                }
                self.depth += 1;
                self.after_colon = false;
            }
            _ if self.progress == Progress::Blank => {
                if !byte.is_ascii_whitespace() && !BOM.contains(&byte) {
                    self.progress = Progress::NotJson;
                }
                return;
            }
            b'}' | b']' if self.depth == 0 => {
                self.open_batches = self.open_batches.saturating_sub(1);
            }
            b'}' | b']' => {
                self.depth -= 1;
                self.path.truncate(self.depth);
                self.after_colon = false;
                if self.depth == 0 {
                    observer.end();
                }
            }
            b':' => self.after_colon = true,
            b',' => self.after_colon = false,
            b'"' => self.enter(State::String, byte),
            _ if is_word(byte) => self.enter(State::Word, byte),
            _ => {}
        }
        self.progress = match self.depth + self.open_batches {
            0 => Progress::Closed,
            _ => Progress::Inside,
        };
    }

    fn end_token(&mut self, observer: &mut impl Observer) {
        self.state = State::Between;
        let is_value = mem::take(&mut self.after_colon);
        if !self.is_reporting() {
            return;
        }
        if is_value {
            observer.scalar(&self.path, &self.token);
        } else if let Some(key) = self.path.last_mut() {
            *key = text_of(&self.token).unwrap_or_default();
            observer.key(&self.path);
        }
        self.token.clear();
    }
}

fn is_word(byte: u8) -> bool {
    !byte.is_ascii_whitespace() && !matches!(byte, b'{' | b'}' | b'[' | b']' | b':' | b',' | b'"')
}

/// The text of a string token, as far as it can be read.
pub fn text_of(token: &[u8]) -> Option<String> {
    let body = token.strip_prefix(b"\"")?;
    Some(match Document::parse(token) {
        Ok(document) => document.root().as_str()?.decode().into_owned(),
        Err(_) => String::from_utf8_lossy(body.strip_suffix(b"\"").unwrap_or(body)).into_owned(),
    })
}
