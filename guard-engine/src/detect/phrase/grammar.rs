//! Compiles the text of a grammar.

use std::collections::{BTreeMap, HashMap};

use super::trie::Trie;
use super::{WORD, spell};

/// A term that is not spelled out in the text, but noted by whoever reads it.
#[derive(Clone, Copy, Debug)]
pub struct Mark(pub(super) u16);

/// The index of a step. One that only a look back refers to follows nothing and ends no rule.
pub(super) type StepId = usize;

/// One position in a rule's sequence of terms.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Step {
    /// All of these hold where a term takes the step.
    pub conditions: Vec<Condition>,
    /// The topic and weight of the rule that this step ends.
    pub outcome: Option<(usize, u8)>,
}

/// That another step was, or was not, taken a short way back.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Condition {
    pub step: StepId,
    pub reach: usize,
    pub is_wanted: bool,
}

/// A step that a term can take, with what rules out most: the step that it has to follow.
#[derive(Clone, Copy)]
pub(super) struct Candidate {
    pub step: StepId,
    /// With its reach. For a step that follows none, that is endless.
    pub needs: (StepId, usize),
}

/// The terms that a node of the trie spells.
#[derive(Clone, Copy, Default)]
pub(super) struct Endings {
    /// The one that has to end where a word does.
    pub whole: u16,
    pub stem: u16,
}

/// A compiled set of phrase rules. See the parent module for the syntax.
pub struct Grammar {
    pub(super) trie: Trie<Endings>,
    /// The steps that each term can take. The first stands for no term.
    pub(super) terms: Vec<Vec<Candidate>>,
    pub(super) steps: Vec<Step>,
    marks: Vec<(String, Mark)>,
}

impl Grammar {
    /// Compiles a built-in grammar. A topic's weight is reported under its index in `topics`.
    #[expect(
        clippy::expect_used,
        reason = "the source is a constant, and every test of its detector compiles it"
    )]
    pub fn new(sources: &[&str], topics: &[&str]) -> Self {
        let source = sources.concat().replace("\n  ", " ");
        Compiler::default()
            .compile(&source, topics)
            .expect("a built-in grammar is valid")
    }

    /// The mark that the grammar calls `@name`. One that no rule uses does nothing.
    pub fn mark(&self, name: &str) -> Mark {
        let found = self.marks.iter().find(|(known, _)| known == name);
        found.map_or(Mark(0), |&(_, mark)| mark)
    }
}

#[derive(Default)]
struct Compiler<'a> {
    classes: HashMap<&'a str, Vec<&'a str>>,
    /// Rules share the steps that they have in common, so that a word takes few.
    known_steps: HashMap<(&'a str, Step), StepId>,
    uses: HashMap<&'a str, Vec<StepId>>,
    steps: Vec<Step>,
}

impl<'a> Compiler<'a> {
    fn compile(mut self, source: &'a str, topics: &[&str]) -> Result<Grammar, String> {
        let is_statement = |line: &&str| !line.is_empty() && !line.starts_with('#');
        for line in source.lines().filter(is_statement) {
            let read = self.statement(line, topics);
            read.ok_or_else(|| format!("cannot read `{line}`"))?;
        }
        self.link().ok_or_else(|| "too many terms".to_owned())
    }

    fn link(self) -> Option<Grammar> {
        let mut spellings = BTreeMap::<_, Endings>::new();
        let mut terms = vec![Vec::new()];
        let mut marks = Vec::new();
        for (term, steps) in self.uses {
            let mut id = u16::try_from(terms.len()).ok()?;
            terms.push(Vec::new());
            if let Some(name) = term.strip_prefix('@') {
                marks.push((name.to_owned(), Mark(id)));
            } else {
                let Endings { whole, stem } = spellings.entry(spelling(term)).or_default();
                let known = if term.ends_with('*') { stem } else { whole };
                // Two terms can have one spelling: `user's` and `users`.
                id = if *known == 0 { id } else { *known };
                *known = id;
            }
            for step in steps {
                let wanted = self
                    .steps
                    .get(step)?
                    .conditions
                    .iter()
                    .find(|c| c.is_wanted);
                let needs = wanted.map_or((step, usize::MAX), |condition| {
                    (condition.step, condition.reach)
                });
                let candidates = terms.get_mut(usize::from(id))?;
                candidates.push(Candidate { step, needs });
            }
        }
        Some(Grammar {
            trie: Trie::of(&spellings)?,
            terms,
            steps: self.steps,
            marks,
        })
    }

    fn statement(&mut self, line: &'a str, topics: &[&str]) -> Option<()> {
        if let Some((name, list)) = line.split_once(" = ") {
            let terms = self.terms(list)?;
            return self.classes.insert(name, terms).is_none().then_some(());
        }
        let (head, pattern) = line.split_once(": ")?;
        let (topic, weight) = head.split_once(' ')?;
        let topic = topics.iter().position(|known| *known == topic)?;
        self.rule(pattern, (topic, weight.parse().ok()?))
    }

    fn rule(&mut self, pattern: &'a str, outcome: (usize, u8)) -> Option<()> {
        let distance = |words: &str| Some(words.parse::<usize>().ok()? * WORD);
        let mut items = items(pattern).peekable();
        let mut previous = None;
        let mut reach = 0;
        let mut conditions = Vec::new();
        while let Some(item) = items.next() {
            if let Some(words) = item.strip_prefix('~') {
                reach = distance(words)?;
            } else if let Some(look_back) = item.strip_prefix(['?', '!']) {
                let (list, words) = look_back.rsplit_once(':')?;
                conditions.push(Condition {
                    step: self.step(list, Step::default())?,
                    reach: distance(words)?,
                    is_wanted: item.starts_with('?'),
                });
            } else {
                // First, since it is the condition that fails most often.
                let follows = previous.map(|step| Condition {
                    step,
                    reach,
                    is_wanted: true,
                });
                let step = Step {
                    conditions: follows.into_iter().chain(conditions.drain(..)).collect(),
                    outcome: items.peek().is_none().then_some(outcome),
                };
                previous = Some(self.step(item, step)?);
                reach = 0;
            }
        }
        self.steps.get(previous?)?.outcome.map(drop)
    }

    fn step(&mut self, list: &'a str, step: Step) -> Option<StepId> {
        let list = list.trim_matches(['[', ']']);
        let id = self.steps.len();
        let known = *self.known_steps.entry((list, step.clone())).or_insert(id);
        if known != id {
            return Some(known);
        }
        for term in self.terms(list)? {
            self.uses.entry(term).or_default().push(id);
        }
        self.steps.push(step);
        Some(id)
    }

    fn terms(&self, list: &'a str) -> Option<Vec<&'a str>> {
        let mut terms = Vec::new();
        for term in list.split(',').map(str::trim) {
            match term.strip_prefix('$') {
                Some(class) => terms.extend(self.classes.get(class)?),
                None if term.is_empty() => return None,
                None => terms.push(term),
            }
        }
        Some(terms)
    }
}

/// Splits a pattern at the spaces outside brackets.
fn items(pattern: &str) -> impl Iterator<Item = &str> {
    let mut is_in_list = false;
    let items = pattern.split(move |character| {
        is_in_list = (is_in_list || character == '[') && character != ']';
        character == ' ' && !is_in_list
    });
    items.filter(|item| !item.is_empty())
}

fn spelling(term: &str) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(term.len());
    for letter in term.chars().filter(|c| c.is_alphanumeric()) {
        spell(letter, |byte| bytes.push(byte));
    }
    bytes
}
