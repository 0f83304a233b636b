//! The lenient scanner reads anything alike in any pieces, and valid JSON as serde_json does.

use guard_engine::internals::lenient::{Observer, Progress, Scanner};

use crate::input::{dice, handed_over, reads};
use crate::oracle::{self, Node};

const LEVELS: usize = 3;
const MAX_TOKEN_BYTES: usize = 1024;

#[derive(Debug, PartialEq)]
enum ScanEvent {
    Key(Vec<String>),
    Scalar(Vec<String>, Vec<u8>),
    End,
}

#[derive(Debug, Default, PartialEq)]
struct ScanEvents(Vec<ScanEvent>);

impl Observer for ScanEvents {
    fn key(&mut self, path: &[String]) {
        assert!((1..=LEVELS).contains(&path.len()));
        self.0.push(ScanEvent::Key(path.into()));
    }

    fn scalar(&mut self, path: &[String], token: &[u8]) {
        assert!(token.len() <= MAX_TOKEN_BYTES);
        self.0.push(ScanEvent::Scalar(path.into(), token.into()));
    }

    fn end(&mut self) {
        self.0.push(ScanEvent::End);
    }
}

pub fn check(line: &[u8], valid: Option<&Node<'_>>) {
    let mut scanner = Scanner::default();
    let mut events = ScanEvents::default();
    scanner.feed(line, &mut events);

    let mut resumed = Scanner::default();
    let mut piecemeal = ScanEvents::default();
    let reads = reads(line);
    let restart = dice(line).usize(..=reads.len());
    for (index, read) in reads.into_iter().enumerate() {
        if index == restart {
            resumed = handed_over(&resumed);
        }
        resumed.feed(read, &mut piecemeal);
    }
    assert_eq!(piecemeal, events);
    assert_eq!(resumed.progress(), scanner.progress());

    let Some(root) = valid else {
        return;
    };
    let progress = if root.raw.starts_with(['{', '[']) {
        Progress::Closed
    } else {
        Progress::NotJson
    };
    assert_eq!(scanner.progress(), progress);
    assert_eq!(scanner.is_batch(), root.raw.starts_with('['));
    let mut expected = ScanEvents::default();
    if messages(root, &mut expected).is_some() {
        assert_eq!(events, expected);
    }
}

/// `None` if a key is cut, which leaves it no one meaning.
fn messages(node: &Node<'_>, events: &mut ScanEvents) -> Option<()> {
    if node.raw.starts_with('{') {
        members(node, &[], events)?;
        events.end();
    }
    node.elements
        .iter()
        .try_for_each(|element| messages(element, events))
}

fn members(object: &Node<'_>, outer: &[String], events: &mut ScanEvents) -> Option<()> {
    for (key, value) in &object.members {
        if key.len() > MAX_TOKEN_BYTES {
            return None;
        }
        let path = [outer, &[oracle::text(key)]].concat();
        events.key(&path);
        let token = value.raw.as_bytes();
        if !value.raw.starts_with(['{', '[']) {
            events.scalar(&path, &token[..token.len().min(MAX_TOKEN_BYTES)]);
        } else if path.len() < LEVELS {
            members(value, &path, events)?;
        }
    }
    Some(())
}
