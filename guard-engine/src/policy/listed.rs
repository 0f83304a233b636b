//! The lists of patterns as they were typed, which compiling them forgets.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::source::Section;
use super::typed::Spanned;

/// How two lists under one key combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Join {
    /// A server's replaces that of `defaults`, and between layers a value must be on each.
    Intersect,
    /// A server's replaces that of `defaults`, and between layers they add up.
    Replace,
    Add,
}

type Entries = Option<Vec<Spanned<String>>>;
type Reader = fn(&Section) -> Option<&Entries>;

pub(super) const LISTS: [(&str, Join, Reader); 10] = [
    ("tools.allow", Join::Intersect, |section| {
        Some(&section.tools.as_ref()?.allow)
    }),
    ("tools.deny", Join::Add, |section| {
        Some(&section.tools.as_ref()?.deny)
    }),
    ("tools.approve", Join::Replace, |section| {
        Some(&section.tools.as_ref()?.approve)
    }),
    ("resources.allow", Join::Intersect, |section| {
        Some(&section.resources.as_ref()?.allow)
    }),
    ("resources.deny", Join::Add, |section| {
        Some(&section.resources.as_ref()?.deny)
    }),
    ("paths.allow", Join::Intersect, |section| {
        Some(&section.paths.as_ref()?.allow)
    }),
    ("paths.deny", Join::Add, |section| {
        Some(&section.paths.as_ref()?.deny)
    }),
    ("ssrf.allow_domains", Join::Intersect, |section| {
        Some(&section.ssrf.as_ref()?.allow_domains)
    }),
    ("ssrf.only_domains", Join::Intersect, |section| {
        Some(&section.ssrf.as_ref()?.only_domains)
    }),
    ("ssrf.block_domains", Join::Add, |section| {
        Some(&section.ssrf.as_ref()?.block_domains)
    }),
];

impl Section {
    /// The lists that it gives, each with its key.
    pub fn lists(&self) -> impl Iterator<Item = (&'static str, Join, &[Spanned<String>])> {
        let given =
            |&(key, join, read): &(_, _, Reader)| Some((key, join, read(self)?.as_deref()?));
        LISTS.iter().filter_map(given)
    }
}

/// Each list of patterns as it was typed, by key, for `validate` to show.
#[derive(Clone, Debug, Default)]
pub(super) struct Listed(BTreeMap<&'static str, Vec<Arc<[String]>>>);

impl Listed {
    /// What is built in: no host is exempt, where the other allow lists are simply absent.
    pub fn built_in() -> Self {
        Self([("ssrf.allow_domains", vec![Arc::default()])].into())
    }

    pub fn overlay(&mut self, section: &Section) {
        for (key, join, entries) in section.lists() {
            let lists = self.0.entry(key).or_default();
            if join != Join::Add {
                lists.clear();
            }
            lists.push(entries.iter().map(|entry| entry.value.clone()).collect());
        }
    }

    pub fn tighten(&mut self, later: &Self) {
        for (key, lists) in &later.0 {
            self.0.entry(key).or_default().extend_from_slice(lists);
        }
    }

    pub fn get(&self, key: &str) -> &[Arc<[String]>] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }
}
