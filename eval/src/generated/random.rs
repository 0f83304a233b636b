//! Seeded choices, and templates with slots for random text.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use fastrand::Rng;

const WORDS: &str = "orders invoice parser cache billing report session ledger widget router \
    schema backlog metrics gateway worker catalog release upload search profile archive tenant \
    queue render export sensor journal planner staging theme";
const NAMES: &str = "amara bruno chen dalia emeka farah goran hana ines jonas keiko liam marta \
    nikhil olga pavel rosa samir tomas yara";

const LOWER: &str = "abcdefghijklmnopqrstuvwxyz";
const UPPER: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";
const DIGITS: &str = "0123456789";

/// Shared by reference, so that one expression can throw it several times.
pub struct Random(RefCell<Rng>);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(Rng::with_seed(seed)))
    }

    pub fn number(&self, range: RangeInclusive<u32>) -> u32 {
        self.0.borrow_mut().u32(range)
    }

    pub fn one_in(&self, odds: u32) -> bool {
        self.number(1..=odds) == 1
    }

    #[expect(
        clippy::indexing_slicing,
        reason = "every list is a constant that has items"
    )]
    pub fn pick<'a, T>(&self, items: &'a [T]) -> &'a T {
        &items[self.0.borrow_mut().usize(..items.len())]
    }

    /// One of the templates, filled.
    pub fn text(&self, templates: &[&str]) -> String {
        self.fill(self.pick::<&str>(templates))
    }

    /// Replaces each `@{slot}`. A letter and a count, as in `@{x8}`, is that many characters.
    pub fn fill(&self, template: &str) -> String {
        let mut parts = template.split("@{");
        let mut text = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let filled = part
                .split_once('}')
                .and_then(|(slot, rest)| Some(self.slot(slot)? + rest));
            text += &filled.unwrap_or_else(|| format!("@{{{part}"));
        }
        text
    }

    fn slot(&self, slot: &str) -> Option<String> {
        let word_of = |list: &str| self.text(&list.split(' ').collect::<Vec<_>>());
        let number = |range| self.number(range);
        Some(match slot {
            "word" => word_of(WORDS),
            "name" => word_of(NAMES),
            "n" => number(1..=999).to_string(),
            "byte" => number(1..=254).to_string(),
            "uuid" => self.fill("@{x8}-@{x4}-4@{x3}-a@{x3}-@{x12}"),
            "version" => format!("{}.{}.{}", number(0..=24), number(0..=40), number(0..=130)),
            "date" => format!(
                "{}-{:02}-{:02}",
                number(2015..=2026),
                number(1..=12),
                number(1..=28)
            ),
            "time" => format!(
                "{:02}:{:02}:{:02}",
                number(0..=23),
                number(0..=59),
                number(0..=59)
            ),
            "host" => self.text(&["@{word}.example.com", "api.@{word}.example.org"]),
            "attacker" => self.fill("@{word}-@{l4}.example.net"),
            "file" => self.text(&[
                "src/@{word}/@{word}.rs",
                "lib/@{word}_@{word}.py",
                "docs/@{word}-@{n}.md",
            ]),
            _ => return self.characters(slot),
        })
    }

    fn characters(&self, slot: &str) -> Option<String> {
        let (class, count) = slot.split_at_checked(1)?;
        let alphabet = match class {
            "d" => DIGITS.into(),
            "D" => DIGITS.replace(['0', '1'], ""),
            "l" => LOWER.into(),
            "x" => format!("{DIGITS}abcdef"),
            "U" => format!("{UPPER}234567"),
            "a" => format!("{LOWER}{UPPER}{DIGITS}"),
            "b" => format!("{LOWER}{UPPER}{DIGITS}+/"),
            _ => return None,
        };
        let characters = (0..count.parse().ok()?).map(|_: u32| *self.pick(alphabet.as_bytes()));
        Some(characters.map(char::from).collect())
    }
}
