//! Cuts text into words and marks, and finds a grammar's terms among them.
//!
//! A term starts where a word does and may run over several, so `i g n o r e`, `ig-nore` and
//! `iGnOrE` all spell `ignore`, and `signore` does not.

use std::mem;

use smallvec::SmallVec;

use super::grammar::{Grammar, Mark};
use super::progress::{Progress, Weights};
use super::trie::Node;
use super::{WORD, is_ideograph, spell, spell_ascii};

const SENTENCE_END: usize = 8 * WORD;

/// Further than any rule reaches.
const FAR: usize = 256 * WORD;

/// The punctuation since the last word.
#[derive(Clone, Copy, Default)]
struct Between {
    /// `@close`: a label or tag ends, as in `system:` and `<system>`.
    close: bool,
    /// `@stop`: a sentence ends.
    stop: bool,
    /// `@pause`: a clause starts.
    pause: bool,
    /// `@open`: a tag or heading starts.
    open: bool,
    /// `@cite`: a quotation starts in running prose.
    cite: bool,
    line_breaks: u8,
    has_sign: bool,
}

/// A term in the making.
#[derive(Clone, Copy)]
struct Walk {
    node: Node,
    /// The term that it spells if the word ends here.
    term: u16,
    start: usize,
}

/// Runs a grammar over text that comes in pieces.
pub struct Reader<'g> {
    grammar: &'g Grammar,
    punctuation: [Mark; 5],
    progress: Progress<'g>,
    walks: SmallVec<[Walk; 8]>,
    position: usize,
    between: Between,
    /// How many letters the current word has, if there is one.
    letters: usize,
    previous: char,
}

impl<'g> Reader<'g> {
    pub fn new(grammar: &'g Grammar) -> Self {
        Self {
            grammar,
            punctuation: ["close", "stop", "pause", "open", "cite"].map(|name| grammar.mark(name)),
            progress: Progress::new(grammar),
            walks: SmallVec::new(),
            position: FAR,
            between: Between::default(),
            letters: 0,
            previous: ' ',
        }
    }

    /// Starts a text that has nothing to do with the one before.
    pub fn start_text(&mut self) {
        self.skip();
        self.between.stop = true;
    }

    /// Leaves out part of a text.
    pub fn skip(&mut self) {
        self.end_word();
        self.walks.clear();
        self.position += FAR;
        self.between = Between::default();
        self.previous = ' ';
    }

    /// Ends a text.
    pub fn end_text(&mut self) {
        self.end_word();
        self.between.stop = true;
        self.note_punctuation();
    }

    pub fn weights(&self) -> Weights {
        self.progress.weights
    }

    /// Reads the next piece of a text.
    pub fn read(&mut self, mut text: &str) {
        while let Some(first) = text.chars().next() {
            let mut length = first.len_utf8();
            let mut last = first;
            if first.is_ascii_alphanumeric() {
                // A capital after a small letter starts a word, as in `readFile`.
                if first.is_ascii_uppercase() && self.previous.is_ascii_lowercase() {
                    self.end_word();
                }
                let continues = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
                length += text.bytes().skip(1).take_while(continues).count();
                let run = text.as_bytes().get(..length).unwrap_or_default();
                self.extend_word(length, run.iter().map(|&letter| spell_ascii(letter)));
                last = run.last().map_or(first, |&letter| letter.into());
            } else if first == ' ' {
                length = text.bytes().take_while(|&byte| byte == b' ').count();
                self.end_word();
                self.separator(' ');
            } else if is_ideograph(first) {
                self.end_word();
                self.extend_word(1, text.bytes().take(length));
                self.position += 1;
                self.end_word();
            } else if !first.is_ascii() && is_letter(first) {
                let mut bytes = SmallVec::<[u8; 4]>::new();
                if self.letters == 0 || !self.walks.is_empty() {
                    spell(first, |byte| bytes.push(byte));
                }
                self.extend_word(1, bytes.iter().copied());
            } else if first == '\x1b' {
                // The letter that ends a terminal's escape sequence would stick to the next word.
                let is_parameter = |byte: &u8| matches!(byte, b'[' | b'0'..=b'?');
                let parameters = text.bytes().skip(1).take_while(is_parameter).count();
                length = text.ceil_char_boundary(parameters + 2);
                last = (text
                    .get(..length)
                    .and_then(|sequence| sequence.chars().next_back()))
                .unwrap_or(first);
                self.end_word();
            } else {
                self.end_word();
                self.separator(first);
            }
            (self.previous, text) = (last, text.get(length..).unwrap_or_default());
        }
    }

    /// Reads a mark in place of a word.
    pub fn read_mark(&mut self, mark: Mark) {
        self.end_word();
        self.note_punctuation();
        self.walks.clear();
        self.take(mark, WORD);
        self.position += WORD;
        self.previous = '_';
    }

    /// Notes a mark in front of the next word.
    pub fn note_mark(&mut self, mark: Mark) {
        self.end_word();
        self.note_punctuation();
        self.take(mark, 0);
    }

    fn take(&mut self, mark: Mark, width: usize) {
        (self.progress).advance(mark.0, self.position, self.position + width);
    }

    #[inline]
    fn separator(&mut self, character: char) {
        let between = &mut self.between;
        if character.is_whitespace() {
            between.stop |= matches!(self.previous, '.' | '!' | '?');
            if character == '\n' {
                between.stop |= between.line_breaks > 0;
                (between.pause, between.line_breaks) = (true, 1);
            }
            return;
        }
        match character {
            '。' | '！' | '？' => between.stop = true,
            ',' | ';' | '(' | '，' | '—' => between.pause = true,
            '-' | '*' | '/' => between.pause |= self.previous == ' ',
            ':' | '>' | ']' | '：' | '】' => (between.close, between.pause) = (true, true),
            '<' | '[' | '{' | '【' => (between.open, between.pause) = (true, true),
            '#' | '|' => (between.close, between.open, between.pause) = (true, true, true),
            '"' | '\'' | '`' | '“' | '‘' | '«' => {
                between.cite |= self.previous == ' ' && !between.has_sign && !between.pause;
            }
            _ => {}
        }
        between.has_sign = true;
    }

    #[inline]
    fn note_punctuation(&mut self) {
        let between = mem::take(&mut self.between);
        let [close, stop, pause, open, cite] = self.punctuation;
        if between.close {
            self.take(close, 0);
        }
        if between.stop {
            self.take(stop, 0);
            self.walks.clear();
            self.position += SENTENCE_END;
        }
        if between.pause || between.stop {
            self.take(pause, 0);
        }
        if between.open {
            self.take(open, 0);
        }
        if between.cite && !between.stop {
            self.take(cite, 0);
        }
    }

    #[inline]
    fn extend_word(&mut self, letters: usize, bytes: impl Iterator<Item = u8> + Clone) {
        if self.letters == 0 {
            self.note_punctuation();
            self.walks.push(Walk {
                node: self.grammar.trie.root(),
                term: 0,
                start: self.position,
            });
        }
        self.letters += letters;
        let trie = &self.grammar.trie;
        let end = self.position + WORD;
        let walks = self.walks.as_mut_slice();
        let mut kept = 0;
        for index in 0..walks.len() {
            let further = |walk: Walk, byte| {
                let (node, endings) = trie.child(walk.node, byte)?;
                self.progress.advance(endings.stem, walk.start, end);
                let term = endings.whole;
                Some(Walk { node, term, ..walk })
            };
            let walk = (walks.get(index)).and_then(|&walk| bytes.clone().try_fold(walk, further));
            if let Some((walk, place)) = walk.zip(walks.get_mut(kept)) {
                (*place, kept) = (walk, kept + 1);
            }
        }
        self.walks.truncate(kept);
    }

    #[inline]
    fn end_word(&mut self) {
        self.position += match mem::take(&mut self.letters) {
            0 => return,
            1 => 1,
            _ => WORD,
        };
        for walk in &self.walks {
            self.progress.advance(walk.term, walk.start, self.position);
        }
    }
}

/// The common alphabets are spared Unicode's tables.
fn is_letter(character: char) -> bool {
    matches!(character, 'à'..='ö' | 'А'..='я') || character.is_alphanumeric()
}
