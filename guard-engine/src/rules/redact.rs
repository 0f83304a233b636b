//! Replaces findings by placeholders, and leaves a message that its reader still accepts.

use std::ops::Range;

use super::Inspector;
use super::schema::{Change, SchemaCheck};
use crate::detect::values::{Kind, Redaction};
use crate::json::{Rewriter, Str};
use crate::mcp::{Blob, Charset, Region, Text, Token};
use crate::placeholder::Tagger;

/// Writes a copy of one message with placeholders in place of its sensitive values.
pub struct Redactor<'a> {
    rewriter: Rewriter<'a>,
    schema: SchemaCheck<'a>,
    tagger: Tagger<'a>,
    redacted_keys: usize,
    pub breaks_schema: bool,
}

impl<'a> Redactor<'a> {
    pub fn new(inspector: Inspector<'a>, line: &'a [u8], part: Range<usize>) -> Self {
        Self {
            rewriter: Rewriter::new(line, part),
            schema: SchemaCheck::new(inspector.output_schema),
            tagger: inspector.ledger.tagger(inspector.peers),
            redacted_keys: 0,
            breaks_schema: false,
        }
    }

    pub fn remove(&mut self, span: Range<usize>) {
        self.rewriter.replace(span, "");
    }

    /// Applies the redactions of one text, which are in order and do not overlap.
    #[inline]
    pub fn redact(&mut self, text: &Text<'_>, redactions: &[Redaction<'_>]) {
        let Some(first) = redactions.first() else {
            return;
        };
        let change = match &text.token {
            Token::Number(span) => self.redact_number(span.clone(), text, first.kind),
            Token::String(string) => {
                let chars = self.redact_string(*string, text.decoded, redactions);
                Change::Value { chars }
            }
            Token::Key(key) => {
                self.redact_string(*key, text.decoded, redactions);
                self.keep_distinct(*key);
                Change::Key(text.decoded)
            }
            Token::Blob(string, charset) => {
                return self.redact_blob(*string, *charset, text.decoded, redactions);
            }
        };
        if text.region == Region::Structured && !self.breaks_schema {
            self.breaks_schema = !self.schema.admits(text.path, change);
        }
    }

    /// Returns the new length in characters.
    fn redact_string(
        &mut self,
        string: Str<'_>,
        decoded: &str,
        redactions: &[Redaction<'_>],
    ) -> usize {
        let mut offsets = string.offsets();
        let mut chars = decoded.chars().count();
        for Redaction { kind, span } in redactions {
            let encoded = offsets.locate(span.start)..offsets.locate(span.end);
            let placeholder = self.placeholder(kind, decoded, span.clone());
            self.rewriter.replace(encoded, &placeholder);
            chars -= decoded
                .get(span.clone())
                .map_or(0, |value| value.chars().count());
            chars += placeholder.len();
        }
        chars
    }

    /// Encodes the whole text again, since clients check that a blob is base64.
    fn redact_blob(
        &mut self,
        string: Str<'_>,
        charset: Charset,
        decoded: &str,
        redactions: &[Redaction<'_>],
    ) {
        let encoded = Blob::encode(&self.redacted(decoded, redactions), charset);
        let Range { start, end } = string.span();
        self.rewriter.replace(start + 1..end - 1, &encoded);
    }

    fn redacted(&self, text: &str, redactions: &[Redaction<'_>]) -> String {
        let mut output = String::with_capacity(text.len());
        let mut copied = 0;
        for Redaction { kind, span } in redactions {
            output.push_str(text.get(copied..span.start).unwrap_or_default());
            output.push_str(&self.placeholder(kind, text, span.clone()));
            copied = span.end;
        }
        output + text.get(copied..).unwrap_or_default()
    }

    fn placeholder(&self, kind: &Kind, text: &str, span: Range<usize>) -> String {
        (self.tagger).placeholder(kind, text.get(span).unwrap_or_default())
    }

    fn redact_number<'c>(
        &mut self,
        span: Range<usize>,
        text: &Text<'_>,
        kind: &Kind,
    ) -> Change<'c> {
        let placeholder = self.placeholder(kind, text.decoded, 0..text.decoded.len());
        if text.region == Region::Definition {
            // A string where a schema needs a number would cost the client the whole tool.
            self.rewriter.replace(span, "0");
        } else {
            self.rewriter.replace(span, &format!("\"{placeholder}\""));
        }
        Change::Value {
            chars: placeholder.len(),
        }
    }

    /// Numbers every redacted key after the first, or a reader would keep only one of them.
    fn keep_distinct(&mut self, key: Str<'_>) {
        self.redacted_keys += 1;
        if self.redacted_keys > 1 {
            let closing_quote = key.span().end - 1;
            let suffix = format!("#{}", self.redacted_keys);
            self.rewriter.replace(closing_quote..closing_quote, &suffix);
        }
    }

    pub fn finish(self) -> Option<Vec<u8>> {
        self.rewriter.finish()
    }
}
