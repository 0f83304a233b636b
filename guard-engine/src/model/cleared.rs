//! Proof, in a type, that bytes may be written to a peer.

use std::ops::Deref;

use bytes::Bytes;

/// Bytes that may be written to a client or a server.
///
/// They come from [`Verdict::delivery`](crate::Verdict::delivery), or from [`Cleared::unjudged`]
/// with a reason. A writer that takes only this type cannot forward a frame by mistake. The other
/// functions here only cut or frame what is cleared already.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cleared(Bytes);

/// Why bytes go to a peer although no verdict produced them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unjudged {
    /// The stream, HTTP route or event is not MCP, or has not shown that it is.
    NotMcp,
    /// Nothing is enforced on the stream, so its bytes go on before they are judged.
    Observed,
    /// Another session in the same chain of wrappers has judged these very bytes.
    JudgedInChain,
    /// An HTTP body as it arrived, perhaps compressed, whose message a verdict has let through
    /// unchanged.
    SameMessage,
    /// Line ends, keep-alives and other syntax of the transport, with no message in it.
    Framing,
    /// The guard wrote the message itself: an error, a progress notice or a gateway's own reply.
    OwnMessage,
    /// The gateway changed the ids or names in a cleared message, to route it.
    Routed,
}

/// What a verdict has its driver send, with the mode applied.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Delivery {
    /// For the other side.
    pub onward: Option<Cleared>,
    /// Whether the frame goes on as it came. An oversize one has no bytes left to put in `onward`.
    pub is_original: bool,
    /// The guard's own answer to the sender: a complete line.
    pub reply: Option<Cleared>,
}

impl Cleared {
    /// The only way round a verdict. Search for this name to find every such write.
    pub fn unjudged(bytes: impl Into<Bytes>, _why: Unjudged) -> Self {
        Self(bytes.into())
    }

    /// For a verdict's bytes, and for cleared bytes that the engine has framed.
    pub(crate) fn new(bytes: Bytes) -> Self {
        Self(bytes)
    }

    /// What remains once the first `count` bytes have been written. Nothing is copied.
    pub fn skip(&self, count: usize) -> Self {
        Self(self.0.slice(count.min(self.0.len())..))
    }

    /// Messages and batches as one batch. A single one stays as it is.
    pub fn batch(mut lines: Vec<Self>) -> Self {
        if lines.len() <= 1 {
            return lines.pop().unwrap_or_default();
        }
        let members = lines.iter().map(|line| match line.trim_ascii() {
            [b'[', members @ .., b']'] => members,
            message => message,
        });
        let members = members.collect::<Vec<_>>().join(&b',');
        Self([b"[", &*members, b"]"].concat().into())
    }

    /// The bytes, for a reader. They stay cleared.
    pub fn as_bytes(&self) -> &Bytes {
        &self.0
    }

    /// The bytes, for the writer that sends them.
    pub fn into_bytes(self) -> Bytes {
        self.0
    }
}

impl Deref for Cleared {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl AsRef<[u8]> for Cleared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
