//! Where in a call or its result a value is found.

use crate::policy::error::Fault;
use crate::policy::typed::Spanned;
use crate::policy::yaml::unknown;

const MAX_STEPS: usize = 16;

/// Where a fact's path starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// The call's arguments.
    Input,
    /// `structuredContent`, or JSON in the text.
    Result,
    /// One of the parts that `each` selects.
    Item,
    /// The result's text.
    Text,
}

/// One step of a fact's path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// A member's name, or an element's index.
    Named(String),
    Every,
}

/// A path to values in a call or its result, such as `result.items.*.id`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    pub root: Root,
    pub steps: Vec<Step>,
}

impl Path {
    pub(super) fn parse(source: &Spanned<String>) -> Result<Self, Fault> {
        let dotted = source.value.replace('[', ".").replace(']', "");
        let mut names = dotted.split('.');
        let root = match names.next().unwrap_or_default() {
            "input" => Root::Input,
            "result" => Root::Result,
            "item" => Root::Item,
            "text" => Root::Text,
            other => {
                let roots = ["input", "result", "item", "text"];
                return Err(Fault::at(source, unknown("start of a path", other, &roots)));
            }
        };
        let step = |name| match name {
            "" => Err(Fault::at(
                source,
                "this path has an empty step: write it as `result.items.*.id`",
            )),
            _ if root == Root::Text => Err(Fault::at(
                source,
                "`text` has no parts: JSON in the text is `result`",
            )),
            "*" => Ok(Step::Every),
            name => Ok(Step::Named(str::to_owned(name))),
        };
        let steps: Vec<_> = names.map(step).collect::<Result<_, _>>()?;
        if steps.len() > MAX_STEPS {
            return Err(Fault::at(source, "a path has 16 steps at most"));
        }
        Ok(Self { root, steps })
    }

    /// Whether it can lead to more than one value.
    pub fn is_plural(&self) -> bool {
        self.steps.contains(&Step::Every)
    }
}
