//! Rules out, in the kernel, reads that cannot start a JSON-RPC request.
//!
//! It errs towards a match: a needless match costs one short stop, a missed one a message.

/// How much of a read is looked at.
pub const WINDOW_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sniff {
    /// The read may hold a request, or the start of one.
    Request,
    /// The stream frames messages with headers, as language servers do.
    Headers,
    Nothing,
}

const LINE_START: u64 = 0;
const AFTER_BRACKET: u64 = 1;
const IN_OBJECT: u64 = 2;
const IN_OTHER_LINE: u64 = 3;

/// Setting this bit turns ASCII capitals to lower case and leaves `"` and `-` alone.
const LOWER: u8 = 0x20;
const METHOD_KEY: u64 = u64::from_be_bytes(*b"\"method\"");
const HEADER: u64 = u64::from_be_bytes(*b"content-");

/// A state machine over the first bytes of one read.
#[derive(Clone, Copy, Debug)]
pub struct Prefilter {
    place: u64,
    /// The last eight bytes, in lower case.
    recent: u64,
}

impl Prefilter {
    #[inline(always)]
    pub const fn new(mid_line: bool) -> Self {
        Self {
            place: if mid_line { IN_OTHER_LINE } else { LINE_START },
            recent: 0,
        }
    }

    /// Takes the byte at `index` of the read. `Nothing` asks for the next one.
    #[inline(always)]
    pub fn feed(&mut self, index: usize, byte: u8) -> Sniff {
        self.recent = self.recent << 8 | u64::from(byte | LOWER);
        if index == 7 && self.recent == HEADER {
            return Sniff::Headers;
        }
        self.place = match (self.place, byte) {
            (_, b'\n') => LINE_START,
            // An escape could spell the key.
            (IN_OBJECT, b'\\') => return Sniff::Request,
            (IN_OBJECT, _) if self.recent == METHOD_KEY => return Sniff::Request,
            (IN_OBJECT, _) => IN_OBJECT,
            // Python ends a line here too.
            (IN_OTHER_LINE, b'\r') => LINE_START,
            (IN_OTHER_LINE, _) => IN_OTHER_LINE,
            // White space, and the bytes of a byte order mark.
            (place, b' ' | b'\t' | b'\r' | 0xEF | 0xBB | 0xBF) => place,
            (_, b'[') => AFTER_BRACKET,
            (_, b'{') => IN_OBJECT,
            _ => IN_OTHER_LINE,
        };
        Sniff::Nothing
    }

    /// Whether the bytes so far leave a request possible. `truncated` says that the read had more.
    #[inline(always)]
    pub const fn is_open(&self, truncated: bool) -> bool {
        matches!(self.place, AFTER_BRACKET | IN_OBJECT) || (truncated && self.place == LINE_START)
    }

    #[inline(always)]
    pub const fn is_mid_line(&self) -> bool {
        self.place != LINE_START
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sniff(read: &str, mid_line: bool) -> Sniff {
        let mut filter = Prefilter::new(mid_line);
        let mut answers = read
            .bytes()
            .enumerate()
            .map(|(index, byte)| filter.feed(index, byte));
        match answers.find(|answer| *answer != Sniff::Nothing) {
            Some(answer) => answer,
            None if filter.is_open(false) => Sniff::Request,
            None => Sniff::Nothing,
        }
    }

    #[test]
    fn requests_and_their_beginnings_match() {
        for read in [
            "{\"jsonrpc\":\"2.0\",\"method\":\"x\"}\n",
            "\u{feff} [ {\"METHOD\":\"x\"}]\n",
            "{\"\\u006dethod\":\"x\"}\n",
            "noise\r{\"method\":\"x\"}\n",
            "{\"a\":1}\n{\"params\":{",
            "{",
            "[",
        ] {
            assert_eq!(sniff(read, false), Sniff::Request, "{read:?}");
        }
    }

    #[test]
    fn other_text_does_not() {
        for read in [
            "{\"a\":1}\n",
            "{\n  \"method\": 1\n}\n",
            "[INFO] {\"method\"}\n",
            "\n",
            "a {",
        ] {
            assert_eq!(sniff(read, false), Sniff::Nothing, "{read:?}");
        }
        assert_eq!(sniff("{\"method\":1}\n", true), Sniff::Nothing);
        assert_eq!(sniff("Content-Length: 2\r\n\r\n{}", false), Sniff::Headers);
    }
}
