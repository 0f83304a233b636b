//! Lines. In JSON inside a string, an escape ends one too.

use std::ops::Range;

use crate::simd::{byte, run_end};

/// Where a word starts that seems to start at `start`: the letter of an escape is no part of it.
pub fn past_escape(text: &[u8], start: usize) -> usize {
    let pair = text.get(start.wrapping_sub(1)..);
    start + usize::from(matches!(pair, Some([b'\\', b'n' | b'r' | b't', ..])))
}

/// The start of the line that `at` is in, if it is at most `limit` bytes back.
pub(super) fn line_start(text: &[u8], at: usize, limit: usize) -> Option<usize> {
    let floor = at.saturating_sub(limit);
    let before = text.get(floor..at)?;
    let mut stops = memchr::memrchr2_iter(b'\n', b'\\', before);
    let start = stops.find_map(|stop| match before.get(stop..)? {
        [b'\n', ..] => Some(stop + 1),
        [_, b'n', ..] => Some(stop + 2),
        _ => None,
    });
    start
        .map(|start| floor + start)
        .or((floor == 0).then_some(0))
}

/// The end of the line that `at` is in and the start of the next, if it is within `limit` bytes.
pub(super) fn line_end(text: &[u8], at: usize, limit: usize) -> Option<(usize, usize)> {
    let ceiling = text.len().min(at + limit);
    let mut stops = memchr::memchr2_iter(b'\n', b'\\', text.get(at..ceiling)?);
    let end = stops.find_map(|stop| match text.get(at + stop..)? {
        [b'\n', ..] => Some((at + stop, at + stop + 1)),
        [_, b'n', ..] => Some((at + stop, at + stop + 2)),
        _ => None,
    });
    end.or((ceiling == text.len()).then_some((ceiling, ceiling)))
}

/// The line above the one that starts at `start`, without its ending.
pub(super) fn line_above(text: &[u8], start: usize, limit: usize) -> Option<Range<usize>> {
    match text.get(..start)? {
        [above @ .., b'\n'] => Some(line_start(text, above.len(), limit)?..above.len()),
        // The first line of a string starts after its quote.
        [above @ .., b'\\', b'n'] => {
            let line = line_start(text, above.len(), limit);
            let floor = line.unwrap_or(above.len().saturating_sub(limit));
            let quote = (floor..above.len()).rfind(|&at| is_bare_quote(text, at));
            Some(quote.map(|at| at + 1).or(line)?..above.len())
        }
        _ => None,
    }
}

/// The end of the line that starts at `start`. The last line of a string ends at its quote.
pub(super) fn end_of_line_from(text: &[u8], start: usize, limit: usize) -> Option<usize> {
    let end = line_end(text, start, limit).map(|(end, _)| end);
    let is_in_string = text.get(..start)?.ends_with(b"\\n");
    let quote = || (start..end.unwrap_or(start + limit)).find(|&at| is_bare_quote(text, at));
    is_in_string.then(quote).flatten().or(end)
}

fn is_bare_quote(text: &[u8], at: usize) -> bool {
    byte(text, at) == b'"' && byte(text, at.wrapping_sub(1)) != b'\\'
}

/// What comes before `at` in its line, or the last `limit` bytes of that.
pub fn line_before(text: &[u8], at: usize, limit: usize) -> &[u8] {
    let start = line_start(text, at, limit).unwrap_or(at.saturating_sub(limit));
    text.get(start..at).unwrap_or_default()
}

/// Where a line's content starts: past its indentation, a list's dash, a line number or a diff's mark.
pub(super) fn content_start(text: &[u8], line: Range<usize>) -> usize {
    let is_margin =
        |byte: u8| matches!(byte, b' ' | b'\t' | b'\r' | b'0'..=b':' | b'-' | b'+' | b'|' | 0x80..);
    run_end(text, line.start, line.len(), is_margin)
}

/// Whether the line whose content starts here begins an item of a list.
pub(super) fn starts_item(text: &[u8], content: usize) -> bool {
    [2, 1].map(|back| byte(text, content.wrapping_sub(back))) == *b"- "
}
