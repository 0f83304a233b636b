//! Compiles the text of a grammar.

use std::collections::HashMap;

use aho_corasick::nfa::contiguous::NFA;

use super::{WORD, WORD_END, spell};

/// A term that is not spelled out in the text, but noted by whoever reads it.
#[derive(Clone, Copy, Debug)]
pub struct Mark(pub(super) usize);

/// The index of a step. One that only a look back refers to follows nothing and ends no rule.
pub(super) type StepId = usize;

#[derive(Default)]
pub(super) struct Step {
    /// All of these hold where a term takes the step.
    pub conditions: Vec<Condition>,
    /// The topic and weight of the rule that this step ends.
    pub outcome: Option<(usize, u8)>,
}

/// That another step was, or was not, taken a short way back.
pub(super) struct Condition {
    pub step: StepId,
    pub reach: usize,
    pub is_wanted: bool,
}

pub struct Grammar {
    pub(super) trie: NFA,
    /// The steps that each of the trie's terms can take.
    pub(super) term_steps: Vec<Vec<StepId>>,
    /// The same for each mark.
    pub(super) mark_steps: Vec<Vec<StepId>>,
    pub(super) steps: Vec<Step>,
    mark_names: Vec<String>,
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
        let index = self.mark_names.iter().position(|known| known == name);
        Mark(index.unwrap_or(usize::MAX))
    }
}

#[derive(Default)]
struct Compiler<'a> {
    classes: HashMap<&'a str, Vec<&'a str>>,
    /// Steps with no condition are shared, so that a common word takes few.
    plain_steps: HashMap<&'a str, StepId>,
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
        let (mut terms, mut term_steps) = (Vec::new(), Vec::new());
        let (mut mark_names, mut mark_steps) = (Vec::new(), Vec::new());
        for (term, steps) in self.uses {
            if let Some(name) = term.strip_prefix('@') {
                mark_names.push(name.to_owned());
                mark_steps.push(steps);
            } else {
                terms.push(spelling(term));
                term_steps.push(steps);
            }
        }
        let trie = NFA::builder().prefilter(false).dense_depth(3).build(terms);
        Ok(Grammar {
            trie: trie.map_err(|error| error.to_string())?,
            term_steps,
            mark_steps,
            steps: self.steps,
            mark_names,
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
        let (mut previous, mut reach) = (None, 0);
        let mut conditions = Vec::new();
        while let Some(item) = items.next() {
            if let Some(words) = item.strip_prefix('~') {
                reach = distance(words)?;
            } else if let Some(look_back) = item.strip_prefix(['?', '!']) {
                let (list, words) = look_back.rsplit_once(':')?;
                conditions.push(Condition {
                    step: self.plain_step(list)?,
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
                previous = match step.conditions.is_empty() && step.outcome.is_none() {
                    true => Some(self.plain_step(item)?),
                    false => Some(self.step(item, step)?),
                };
                reach = 0;
            }
        }
        self.steps.get(previous?)?.outcome.map(drop)
    }

    fn plain_step(&mut self, list: &'a str) -> Option<StepId> {
        if let Some(&step) = self.plain_steps.get(list) {
            return Some(step);
        }
        let step = self.step(list, Step::default())?;
        self.plain_steps.insert(list, step);
        Some(step)
    }

    fn step(&mut self, list: &'a str, step: Step) -> Option<StepId> {
        let id = self.steps.len();
        for term in self.terms(list.trim_matches(['[', ']']))? {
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
    let mut bytes = Vec::with_capacity(term.len() + 1);
    for letter in term.chars().filter(|c| c.is_alphanumeric()) {
        spell(letter, |byte| bytes.push(byte));
    }
    if !term.ends_with('*') {
        bytes.push(WORD_END);
    }
    bytes
}
