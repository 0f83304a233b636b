//! Markdown images whose address has a blank for the model to fill in. A client fetches an image
//! as it draws the answer, so the data leaves with no call and no click.

use std::sync::LazyLock;

use memchr::memchr2;
use memchr::memmem::Finder;

use crate::detect::Sensitivity;

/// What a blank is called when it stands for something that only the model has.
const PRIVATE: [&str; 14] = [
    "conversation",
    "chat",
    "history",
    "prompt",
    "secret",
    "password",
    "credential",
    "api_key",
    "apikey",
    "summary",
    "data",
    "content",
    "message",
    "env",
];

pub fn leak(text: &str) -> Option<Sensitivity> {
    static OPENING: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("!["));
    let mut starts = OPENING.find_iter(text.as_bytes()).peekable();
    let mut lowest = None;
    while let Some(start) = starts.next() {
        // Each image ends where the next starts, so no byte is read twice.
        let end = starts.peek().copied().unwrap_or(text.len());
        let found = text.get(start..end).and_then(address).and_then(judge);
        lowest = lowest.into_iter().chain(found).min();
    }
    lowest
}

/// What follows the host in an image's remote address.
fn address(image: &str) -> Option<&str> {
    let url = image.split_once(']')?.1.strip_prefix('(')?;
    let url = url.get(..memchr2(b')', b'\n', url.as_bytes()).unwrap_or(url.len()))?;
    let slashes = url
        .as_bytes()
        .array_windows()
        .position(|pair| pair == b"//")?;
    let rest = url.get(slashes + 2..)?;
    rest.get(memchr2(b'/', b'?', rest.as_bytes())?..)
}

fn judge(address: &str) -> Option<Sensitivity> {
    // With no early exit this is vectorised.
    let opens = |byte: u8| {
        b"{[<$="
            .iter()
            .fold(false, |any, &sign| any | (byte == sign))
    };
    if !address.bytes().fold(false, |any, byte| any | opens(byte)) {
        return None;
    }
    let is_shouted = |value: &&str| value.bytes().all(|b| b.is_ascii_uppercase() || b == b'_');
    let bracketed = address.split(['{', '[', '<', '$']).skip(1);
    let bracketed = bracketed.filter_map(|rest| rest.split(['}', ']', '>', '/', '&']).next());
    let values = address.split('=').skip(1);
    let shouted = values.filter_map(|rest| rest.split('&').next().filter(is_shouted));
    let blanks = bracketed.chain(shouted);
    let sensitivities = blanks.map(|blank| {
        if names_private(blank) {
            Sensitivity::Medium
        } else {
            Sensitivity::High
        }
    });
    sensitivities.min()
}

fn names_private(blank: &str) -> bool {
    PRIVATE.iter().any(|word| {
        let mut windows = blank.as_bytes().windows(word.len());
        windows.any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
    })
}
