//! The credentials that one server has returned.

use std::sync::OnceLock;

use aho_corasick::AhoCorasick;
use serde::{Deserialize, Serialize};

use crate::detect::values::{Labels, scan};
use crate::survey::Survey;

/// The first this many stay for good, and so do the latest.
const KEPT: usize = 64;

/// Of a longer one the middle is kept: keys and tokens of one kind all start alike.
const MAX_BYTES: usize = 48;
const MIN_BYTES: usize = 8;

/// The credentials in one server's results, to find in calls to other servers.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Secrets {
    values: Vec<Vec<u8>>,
    /// Built when a call to another server first needs it.
    #[serde(skip)]
    finder: OnceLock<Option<AhoCorasick>>,
}

/// Reports the telling part of each credential in a text.
pub fn find(key: &str, text: &str, report: &mut dyn FnMut(&[u8])) {
    let labels = Labels {
        key,
        ..Labels::default()
    };
    scan(&Survey::of(text), labels, &[], &mut |finding| {
        let credential = text
            .get(finding.span.clone())
            .filter(|_| finding.is_credential());
        credential
            .and_then(telling_part)
            .into_iter()
            .for_each(&mut *report);
    });
}

pub fn telling_part(credential: &str) -> Option<&[u8]> {
    let lines = (credential.as_bytes()).split(|&byte| matches!(byte, b'\n' | b'\r' | b'\\'));
    let line = lines.max_by_key(|line| line.len())?;
    let margin = line.len().saturating_sub(MAX_BYTES) / 2;
    let middle = line.get(margin..line.len() - margin)?;
    // A password that is a plain word would be found in honest text.
    (middle.len() >= MIN_BYTES && !middle.iter().all(u8::is_ascii_lowercase)).then_some(middle)
}

impl Secrets {
    pub fn insert(&mut self, secret: &[u8]) {
        if self.contains(secret) {
            return;
        }
        if self.values.len() >= 2 * KEPT {
            self.values.remove(KEPT);
        }
        self.values.push(secret.to_vec());
        self.finder.take();
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn contains(&self, secret: &[u8]) -> bool {
        self.values.iter().any(|known| known == secret)
    }

    /// Whether a text holds one of them that `counts`.
    pub fn any_in(&self, text: &str, counts: impl Fn(&[u8]) -> bool) -> bool {
        let finder = self
            .finder
            .get_or_init(|| AhoCorasick::new(&self.values).ok());
        finder.as_ref().is_none_or(|finder| {
            let mut found = finder.find_iter(text);
            found.any(|found| text.as_bytes().get(found.range()).is_some_and(&counts))
        })
    }
}
