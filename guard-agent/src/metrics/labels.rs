//! A bounded set of label values.

use std::{cell::RefCell, collections::HashMap, rc::Rc};

use guard_engine::safe;

const OVERFLOW: &str = "other";
/// Longer text is not worth remembering, and is no honest name.
const MAX_TEXT_BYTES: usize = 256;

pub struct Labels {
    known: RefCell<HashMap<String, Rc<str>>>,
    capacity: usize,
}

impl Labels {
    pub fn new(capacity: usize) -> Self {
        Self {
            known: RefCell::default(),
            capacity,
        }
    }

    /// The label for `text`: itself made safe, or `other` once the set is full.
    pub fn get(&self, text: &str) -> Rc<str> {
        let mut known = self.known.borrow_mut();
        if let Some(label) = known.get(text) {
            return Rc::clone(label);
        }
        let fits = known.len() < self.capacity && text.len() <= MAX_TEXT_BYTES;
        let text = if fits { text } else { OVERFLOW };
        let label = known
            .entry(text.into())
            .or_insert_with(|| safe(text).into());
        Rc::clone(label)
    }

    pub fn all(&self) -> Vec<Rc<str>> {
        self.known.borrow().values().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_past_the_limit_share_one_label() {
        let labels = Labels::new(2);
        let seen = ["a", "b", "c", "d", "a"].map(|text| labels.get(text).to_string());
        assert_eq!(seen, ["a", "b", "other", "other", "a"]);
    }

    #[test]
    fn a_label_holds_no_control_character_or_personal_data() {
        let label = Labels::new(2).get("x\u{1b}[2J 536-22-8145");
        assert!(
            !label.contains('\u{1b}') && !label.contains("8145"),
            "{label}"
        );
    }
}
