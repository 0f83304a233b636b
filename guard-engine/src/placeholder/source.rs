//! What is remembered of one file or record from which something was redacted.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::value::without_number;
use super::{Secret, find};
use crate::detect::values;

/// Values that would make a source larger are not remembered.
pub const MAX_SOURCE_BYTES: usize = 4 << 20;

/// Of a longer text only the start is kept, and what is round each placeholder.
const MAX_WHOLE_BYTES: usize = 64 << 10;
const MARGIN_BYTES: usize = 2 << 10;
const MAX_VIEW_BYTES: usize = 256 << 10;

const VIEWS_PER_ORIGIN: usize = 4;
const MAX_PLACES: usize = 8;

/// What a map spends on an entry besides its text.
const ENTRY_BYTES: usize = 64;

/// How the guard came to know a [`View`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ViewOrigin {
    /// A read of the whole.
    Whole,
    /// A read of some lines, or a search.
    Part,
    /// What a write leaves, unless it fails.
    Written,
}

/// A text that the target has or may have, with placeholders for its values.
#[derive(Clone)]
pub struct View {
    pub origin: ViewOrigin,
    pub text: String,
}

impl View {
    pub fn new(origin: ViewOrigin, text: &str) -> Self {
        let mut text = if text.len() <= MAX_WHOLE_BYTES {
            text.replace("\r\n", "\n")
        } else {
            excerpts(text).replace("\r\n", "\n")
        };
        text.shrink_to_fit();
        Self { origin, text }
    }

    /// The text, and the same without line numbers if the server seems to have added them.
    pub fn readings(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let lines = || self.text.split_inclusive('\n');
        let numbered = lines().filter_map(without_number).count();
        let stripped = lines().map(|line| without_number(line).unwrap_or(line));
        let unnumbered = (2 * numbered > lines().count()).then(|| stripped.collect());
        unnumbered.into_iter().chain([Cow::Borrowed(&*self.text)])
    }
}

fn excerpts(text: &str) -> String {
    let mut kept = String::new();
    let mut copied = 0;
    for span in std::iter::once(0..0).chain(find(text).map(|found| found.span)) {
        let start = text.ceil_char_boundary(span.start.saturating_sub(MARGIN_BYTES));
        let end = text.floor_char_boundary(span.end + MARGIN_BYTES);
        if kept.len() > MAX_VIEW_BYTES {
            break;
        } else if start > copied {
            kept.push('\n');
        }
        kept.push_str(text.get(start.max(copied)..end).unwrap_or_default());
        copied = end;
    }
    kept
}

/// The redacted values of one file or record, and the text round them. It is never saved.
#[derive(Clone, Default)]
pub struct Source {
    /// By tag. `None` if two values have that tag. Ordered, so that the same values are left out
    /// of a source that is full in every run.
    secrets: BTreeMap<Box<str>, Option<Secret>>,
    /// What has a placeholder's form in the target itself, and so goes back as it is.
    literals: BTreeSet<Box<str>>,
    /// The types that its values have.
    kinds: BTreeSet<Cow<'static, str>>,
    /// Newest first.
    views: Vec<View>,
    /// See [`super::TargetNamer::place`]. The first ones stay, so that no later read can displace them.
    places: Vec<u64>,
    /// How many edits have matched a part of a value. Shared, since a refused call updates nothing.
    cuts: Arc<AtomicUsize>,
    /// Of the secrets and literals.
    bytes: usize,
}

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Source").finish_non_exhaustive()
    }
}

impl Source {
    pub fn secret(&self, tag: &str) -> Option<&Secret> {
        self.secrets.get(tag)?.as_ref()
    }

    pub fn secrets(&self) -> impl Iterator<Item = &Secret> {
        self.secrets.values().flatten()
    }

    pub fn has_kind(&self, name: &str) -> bool {
        self.kinds.contains(name)
    }

    pub fn has_credential(&self) -> bool {
        self.kinds.iter().any(|name| values::is_secret(name))
    }

    pub fn has_literal(&self, placeholder: &str) -> bool {
        self.literals.contains(placeholder)
    }

    pub fn views(&self) -> &[View] {
        &self.views
    }

    pub fn places(&self) -> &[u64] {
        &self.places
    }

    pub fn add_place(&mut self, place: u64) {
        if self.places.len() < MAX_PLACES && !self.places.contains(&place) {
            self.places.push(place);
        }
    }

    pub fn cuts(&self) -> usize {
        self.cuts.load(Ordering::Relaxed)
    }

    pub fn count_cut(&self) {
        self.cuts.fetch_add(1, Ordering::Relaxed);
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty() && self.literals.is_empty()
    }

    /// The part of [`Self::bytes`] that its values and literals take.
    pub fn value_bytes(&self) -> usize {
        self.bytes
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let views = self.views.iter().map(|view| view.text.len() + ENTRY_BYTES);
        let entries = 1 + self.places.len();
        size_of::<Self>() + entries * ENTRY_BYTES + self.bytes + views.sum::<usize>()
    }

    pub fn add_secret(&mut self, tag: &str, secret: Secret) {
        match self.secrets.get_mut(tag) {
            Some(Some(known)) if known.text == secret.text => {
                self.bytes -= known.bytes();
                known.merge(secret);
                self.bytes += known.bytes();
            }
            Some(known) => *known = None,
            None if self.bytes + secret.bytes() > MAX_SOURCE_BYTES => {}
            None => {
                self.bytes += secret.bytes();
                self.kinds.insert(secret.kind.name.clone());
                self.secrets.insert(tag.into(), Some(secret));
            }
        }
    }

    pub fn add_literal(&mut self, placeholder: &str) {
        if self.bytes < MAX_SOURCE_BYTES && self.literals.insert(placeholder.into()) {
            self.bytes += placeholder.len() + ENTRY_BYTES;
        }
    }

    pub fn add_view(&mut self, view: View) {
        let mut room = VIEWS_PER_ORIGIN - 1;
        self.views.retain(|old| {
            let is_rival = old.origin == view.origin;
            let stays = !is_rival || (room > 0 && old.text != view.text);
            room -= usize::from(is_rival && stays);
            stays
        });
        self.views.insert(0, view);
    }

    /// Takes in what a later message showed. A read of the whole outdates all but the values,
    /// which the model may still hold placeholders for.
    pub fn update(&mut self, update: Self, is_whole: bool) {
        if self.bytes + update.bytes > MAX_SOURCE_BYTES && !update.secrets.is_empty() {
            // The latest go first, so that it always helps to read again.
            *self = Self {
                places: std::mem::take(&mut self.places),
                cuts: self.cuts.clone(),
                ..Self::default()
            };
        }
        update
            .places
            .iter()
            .for_each(|&place| self.add_place(place));
        if is_whole {
            self.views.clear();
            let literals = std::mem::take(&mut self.literals);
            self.bytes -= (literals.iter())
                .map(|literal| literal.len() + ENTRY_BYTES)
                .sum::<usize>();
        }
        for (tag, secret) in update.secrets {
            match secret {
                Some(secret) => self.add_secret(&tag, secret),
                None => drop(self.secrets.insert(tag, None)),
            }
        }
        update
            .literals
            .iter()
            .for_each(|literal| self.add_literal(literal));
        update
            .views
            .into_iter()
            .rev()
            .for_each(|view| self.add_view(view));
    }
}
