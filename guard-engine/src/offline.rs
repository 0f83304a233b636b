//! Drives a session with no live peers, for replays, validation, benchmarks and fuzzing.
//!
//! Nothing can be looked up, so each rule decides on the message alone and no verdict waits.

use bytes::Bytes;

use crate::mcp::{Frame, Framer};
use crate::model::{Answers, Cleared, Side, Step, Verdict};
use crate::session::Session;

/// Why a line got no verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Some text follows the line's end.
    #[error("it holds more than one line")]
    SeveralLines,
    /// A rule asked a question although nobody can answer. That is a bug in the rule.
    #[error("the verdict needs a fact that a replay cannot look up")]
    Waiting,
}

/// What becomes of one line, in the session's mode.
#[derive(Debug)]
pub struct Played {
    /// The decision, which is the same in either mode.
    pub verdict: Verdict,
    /// What the other side receives.
    pub forwarded: Option<Bytes>,
    /// What the guard answers the sender.
    pub reply: Option<Bytes>,
}

/// The verdict on one frame.
pub fn judge(
    session: &mut Session,
    from: Side,
    frame: &Frame,
    now_ms: u64,
) -> Result<Verdict, Error> {
    match session.judge(from, frame, now_ms, &Answers::offline()) {
        Step::Decided(verdict) => Ok(verdict),
        Step::Waiting(_) => Err(Error::Waiting),
    }
}

/// Frames one line as a relay would, judges it, and says what each side would receive.
pub fn play(session: &mut Session, from: Side, line: &[u8], now_ms: u64) -> Result<Played, Error> {
    let verdict = judge(session, from, &frame_of(line)?, now_ms)?;
    let delivery = verdict.delivery(session.mode());
    // The frame of an oversize line has lost its bytes, and an observed one still passes.
    let forwarded = if delivery.is_original {
        Some(Bytes::copy_from_slice(line))
    } else {
        delivery.onward.map(Cleared::into_bytes)
    };
    Ok(Played {
        verdict,
        forwarded,
        reply: delivery.reply.map(Cleared::into_bytes),
    })
}

/// The frame that a relay would make of a line, which need not have its LF.
fn frame_of(line: &[u8]) -> Result<Frame, Error> {
    let mut framer = Framer::new();
    framer.push(line);
    let frame = framer.finish();
    if framer.finish().is_some() {
        return Err(Error::SeveralLines);
    }
    Ok(frame.unwrap_or(Frame::Line(Bytes::new())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_line_is_refused_whether_or_not_it_has_ended() {
        assert!(frame_of(b"a\n").is_ok());
        for text in ["a\nb", "a\nb\n"] {
            assert_eq!(frame_of(text.as_bytes()).err(), Some(Error::SeveralLines));
        }
    }
}
