//! Says, in the kernel, whether a read holds an MCP request.
//!
//! A stop can upset a program that is no server, so plain JSON and other JSON-RPC do not match.

/// The most of a read that is looked at.
pub const WINDOW_BYTES: usize = 4096;
/// How far the search goes on once a line has turned out to be something else.
const NOISE_BYTES: usize = 256;

/// What the first bytes of a read look like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sniff {
    Nothing,
    /// JSON-RPC with none of MCP's own words, such as a ping.
    OtherRpc,
    /// JSON that is unfinished, or whose escapes could spell a request.
    Possible,
    /// A line has a method and one of MCP's own words.
    Mcp,
    /// The stream frames messages with headers, as language servers do.
    Headers,
}

const LINE_START: u64 = 0;
const AFTER_BRACKET: u64 = 1;
const IN_JSON: u64 = 2;
const IN_STRING: u64 = 3;
const IN_ESCAPE: u64 = 4;
const IN_OTHER_LINE: u64 = 5;

/// What the current line has shown.
const HAS_METHOD: u64 = 1;
const HAS_WORD: u64 = 2;
/// What the read has shown.
const HAS_ESCAPE: u64 = 4;
const HAS_RPC: u64 = 8;
const HAS_NOISE: u64 = 16;
const HAS_HEADER: u64 = 32;

/// Setting this bit turns ASCII capitals to lower case and leaves `"`, `/` and `-` alone.
const LOWER: u8 = 0x20;
const METHOD_KEY: u64 = word(b"\"method\"");
const HEADER: u64 = word(b"content-");
/// Eight bytes of each family of methods, and of the key that both kinds of opening have.
const MCP_WORDS: [u64; 9] = [
    word(b"ols/call"),
    word(b"ols/list"),
    word(b"sources/"),
    word(b"prompts/"),
    word(b"pletion/"),
    word(b"iptions/"),
    word(b"logging/"),
    word(b"r/discov"),
    word(b"colversi"),
];

const fn word(bytes: &[u8; 8]) -> u64 {
    u64::from_be_bytes(*bytes)
}

/// A state machine over the first bytes of one read.
#[derive(Clone, Copy, Debug)]
pub struct Prefilter {
    place: u64,
    /// The last eight bytes, in lower case.
    recent: u64,
    open_brackets: u64,
    signs: u64,
}

impl Prefilter {
    #[inline(always)]
    pub const fn new(mid_line: bool) -> Self {
        Self {
            place: if mid_line { IN_OTHER_LINE } else { LINE_START },
            recent: 0,
            open_brackets: 0,
            signs: 0,
        }
    }

    /// Takes the byte at `index` of the read, and says whether more could change the result.
    #[inline(always)]
    pub fn feed(&mut self, index: usize, byte: u8) -> bool {
        self.recent = self.recent << 8 | u64::from(byte | LOWER);
        if index == 7 && self.recent == HEADER {
            self.signs |= HAS_HEADER;
            return false;
        }
        self.place = match (self.place, byte) {
            (LINE_START, b'\n') => LINE_START,
            // Python ends a line at a CR too.
            (IN_OTHER_LINE, b'\n' | b'\r') => LINE_START,
            (_, b'\n') => self.end_line(LINE_START),
            (IN_OTHER_LINE, _) => IN_OTHER_LINE,
            (IN_ESCAPE, _) => {
                self.signs |= HAS_ESCAPE * u64::from(matches!(byte, b'u' | b'/'));
                IN_STRING
            }
            (IN_STRING, b'\\') => IN_ESCAPE,
            (IN_STRING, _) => {
                self.signs |= HAS_METHOD * u64::from(self.recent == METHOD_KEY);
                self.signs |= HAS_WORD * u64::from(is_mcp_word(self.recent));
                if byte == b'"' { IN_JSON } else { IN_STRING }
            }
            (IN_JSON, b'"') => IN_STRING,
            (_, b'{' | b'[') => {
                self.open_brackets += 1;
                if byte == b'[' && self.place != IN_JSON {
                    AFTER_BRACKET
                } else {
                    IN_JSON
                }
            }
            (IN_JSON, b'}' | b']') if self.open_brackets <= 1 => self.end_line(IN_OTHER_LINE),
            (IN_JSON, b'}' | b']') => {
                self.open_brackets -= 1;
                IN_JSON
            }
            // White space, and the bytes of a byte order mark.
            (place @ IN_JSON, _) | (place, b' ' | b'\t' | b'\r' | 0xEF | 0xBB | 0xBF) => place,
            _ => self.end_line(IN_OTHER_LINE),
        };
        let has_given_up = index >= NOISE_BYTES && self.signs & HAS_NOISE != 0 && !self.is_open();
        !self.is_mcp() && !has_given_up
    }

    #[inline(always)]
    const fn end_line(&mut self, next: u64) -> u64 {
        let kind = if self.signs & HAS_METHOD != 0 {
            HAS_RPC
        } else {
            HAS_NOISE
        };
        self.signs = self.signs & !(HAS_METHOD | HAS_WORD) | kind;
        self.open_brackets = 0;
        next
    }

    #[inline(always)]
    const fn is_mcp(&self) -> bool {
        self.signs & (HAS_METHOD | HAS_WORD) == HAS_METHOD | HAS_WORD
    }

    #[inline(always)]
    const fn is_open(&self) -> bool {
        self.place != LINE_START && self.place != IN_OTHER_LINE
    }

    /// `truncated` says that the read had more than was fed.
    #[inline(always)]
    pub const fn result(&self, truncated: bool) -> Sniff {
        let may_go_on = self.is_open() || (truncated && self.place == LINE_START);
        if self.is_mcp() {
            Sniff::Mcp
        } else if self.signs & HAS_HEADER != 0 {
            Sniff::Headers
        } else if self.signs & HAS_ESCAPE != 0 || (may_go_on && self.signs & HAS_NOISE == 0) {
            Sniff::Possible
        } else if self.signs & HAS_RPC != 0 {
            Sniff::OtherRpc
        } else {
            Sniff::Nothing
        }
    }

    #[inline(always)]
    pub const fn is_mid_line(&self) -> bool {
        self.place != LINE_START
    }
}

/// Spelled out, since the verifier would follow each turn of a loop.
#[inline(always)]
const fn is_mcp_word(recent: u64) -> bool {
    let [a, b, c, d, e, f, g, h, i] = MCP_WORDS;
    (recent == a || recent == b || recent == c || recent == d || recent == e)
        || (recent == f || recent == g || recent == h || recent == i)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sniff(read: &str, mid_line: bool) -> Sniff {
        let mut filter = Prefilter::new(mid_line);
        let mut window = read.bytes().take(WINDOW_BYTES).enumerate();
        let stopped_early = window.any(|(index, byte)| !filter.feed(index, byte));
        filter.result(stopped_early || read.len() > WINDOW_BYTES)
    }

    #[track_caller]
    fn check(expected: Sniff, reads: &[&str]) {
        for read in reads {
            assert_eq!(sniff(read, false), expected, "{read:?}");
        }
    }

    #[test]
    fn a_method_with_one_of_mcp_s_words_matches() {
        check(
            Sniff::Mcp,
            &[
                "{\"jsonrpc\":\"2.0\",\"method\":\"tools/call\"}\n",
                "\u{feff} [ {\"METHOD\":\"Tools/List\"}]\n",
                "noise\r{\"method\":\"resources/read\"}\n",
                "{\"method\":\"ping\"}\n{\"method\":\"prompts/get\"",
                "{\"params\":{\"protocolVersion\":\"}\"},\"method\":\"initialize\"}\n",
                "{\"method\":\"server/discover\"}",
            ],
        );
    }

    #[test]
    fn what_may_yet_become_a_request_is_possible() {
        check(
            Sniff::Possible,
            &[
                "{",
                "[",
                "{\"params\":{\"text\":\"}}\\\"\"}",
                "{\"method\":\"ping\"}\n{\"params\":{",
                "{\"\\u006dethod\":\"tools/call\"}\n",
                "{\"method\":\"tools\\/call\"}\n",
            ],
        );
    }

    #[test]
    fn other_text_is_not() {
        check(
            Sniff::Nothing,
            &[
                "{\"a\":1}\n",
                "{\"n\":1}",
                "[{\"n\":[1]},{\"n\":\"a\\nb\"}]",
                "{\"a\":1}\n{\"a\":",
                "{\"a\":\"tools/call\"}\n",
                "{\n  \"method\": \"tools/call\"\n}\n",
                "[INFO] {\"method\":\"tools/call\"}\n",
                "\n",
                "a {",
            ],
        );
        check(
            Sniff::OtherRpc,
            &["{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"ping\"}\n"],
        );
        check(Sniff::Headers, &["Content-Length: 2\r\n\r\n{}"]);
        assert_eq!(sniff("{\"method\":\"tools/call\"}\n", true), Sniff::Nothing);
    }
}
