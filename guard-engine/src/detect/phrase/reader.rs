//! Cuts text into words and marks, and finds a grammar's terms among them.
//!
//! A term starts where a word does and may run over several, so `i g n o r e`, `ig-nore` and
//! `iGnOrE` all spell `ignore`, and `signore` does not.

use std::mem;

use aho_corasick::Anchored;
use aho_corasick::automaton::{Automaton, StateID};
use smallvec::SmallVec;

use super::grammar::{Grammar, Mark};
use super::progress::{Progress, Weights};
use super::{WORD, WORD_END, is_ideograph, spell};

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
    state: StateID,
    start: usize,
    bytes: usize,
}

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
    /// Inside a terminal's escape sequence, whose last letter would stick to the next word.
    is_escaped: bool,
}

impl<'g> Reader<'g> {
    pub fn new(grammar: &'g Grammar) -> Self {
        Self {
            grammar,
            punctuation: ["close", "stop", "pause", "open", "cite"].map(|name| grammar.mark(name)),
            progress: Progress::new(&grammar.steps),
            walks: SmallVec::new(),
            position: FAR,
            between: Between::default(),
            letters: 0,
            previous: ' ',
            is_escaped: false,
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
        (self.previous, self.is_escaped) = (' ', false);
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
    pub fn read(&mut self, text: &str) {
        for character in text.chars() {
            if self.is_escaped {
                self.is_escaped = matches!(character, '[' | '0'..='?');
                continue;
            }
            if character.is_ascii_alphanumeric() {
                if character.is_ascii_uppercase() && self.previous.is_ascii_lowercase() {
                    self.end_word();
                }
                self.letter(character);
            } else if is_ideograph(character) {
                self.end_word();
                self.letter(character);
                self.position += 1;
                self.end_word();
            } else if !character.is_ascii() && character.is_alphanumeric() {
                self.letter(character);
            } else {
                self.end_word();
                self.separator(character);
            }
            self.previous = character;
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
        if let Some(steps) = self.grammar.mark_steps.get(mark.0) {
            (self.progress).advance(steps, self.position, self.position + width);
        }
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
            '\x1b' => self.is_escaped = true,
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
    fn letter(&mut self, letter: char) {
        if self.letters == 0 {
            self.note_punctuation();
            if let Ok(state) = self.grammar.trie.start_state(Anchored::Yes) {
                self.walks.push(Walk {
                    state,
                    start: self.position,
                    bytes: 0,
                });
            }
        }
        self.letters += 1;
        if !self.walks.is_empty() {
            spell(letter, |byte| self.step(byte));
        }
    }

    #[inline]
    fn step(&mut self, byte: u8) {
        let Self {
            grammar, progress, ..
        } = self;
        let mut has_dead = false;
        for walk in &mut self.walks {
            *walk = walk.after(byte, grammar, progress, self.position + WORD);
            has_dead |= grammar.trie.is_dead(walk.state);
        }
        if has_dead {
            self.walks.retain(|walk| !grammar.trie.is_dead(walk.state));
        }
    }

    #[inline]
    fn end_word(&mut self) {
        self.position += match mem::take(&mut self.letters) {
            0 => return,
            1 => 1,
            _ => WORD,
        };
        for walk in &self.walks {
            walk.after(WORD_END, self.grammar, &mut self.progress, self.position);
        }
    }
}

impl Walk {
    /// Goes one byte on, and reports the terms that end there.
    #[inline]
    fn after(self, byte: u8, grammar: &Grammar, progress: &mut Progress, end: usize) -> Self {
        let Grammar { trie, .. } = grammar;
        let state = trie.next_state(Anchored::Yes, self.state, byte);
        let bytes = self.bytes + 1;
        if !trie.is_dead(state) && trie.is_match(state) {
            let terms = (0..trie.match_len(state)).map(|index| trie.match_pattern(state, index));
            // The automaton also lists the terms that are only the tail of this one.
            for term in terms.filter(|&term| trie.pattern_len(term) == bytes) {
                if let Some(steps) = grammar.term_steps.get(term.as_usize()) {
                    progress.advance(steps, self.start, end);
                }
            }
        }
        Self {
            state,
            bytes,
            ..self
        }
    }
}
