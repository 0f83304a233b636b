//! A path as components, without its dots.

use std::fmt;

use smallvec::SmallVec;

use super::is_parent;

/// No deeper path can be opened. Beyond this, components are only counted.
const MAX_COMPONENTS: usize = 4096;

/// What a path starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root<'a> {
    Absolute,
    /// The home of this user, or of the server's own if the name is empty.
    Home(&'a str),
    /// A folder that only the server knows.
    Relative,
}

/// A file path with `.` and `..` resolved by its text alone.
#[derive(Clone, Debug)]
pub struct Location<'a> {
    pub root: Root<'a>,
    /// How many levels it goes above its root.
    pub escapes: usize,
    /// Whether it has a `..` anywhere.
    pub climbs: bool,
    pub components: SmallVec<[&'a str; 12]>,
    omitted: usize,
}

impl<'a> Location<'a> {
    /// Reads a path up to its first NUL, with either kind of slash.
    pub fn of(path: &'a str) -> Self {
        let path = path.split('\0').next().unwrap_or_default();
        let mut segments = path.split(['/', '\\']).peekable();
        let root = match segments.peek().copied().unwrap_or_default() {
            "" if !path.is_empty() => Root::Absolute,
            "$HOME" | "${HOME}" => Root::Home(""),
            // `~$report.docx` is a file.
            first if first.starts_with('~') && !first.contains(['$', '.', ' ']) => {
                Root::Home(first.trim_start_matches('~'))
            }
            _ => Root::Relative,
        };
        let mut location = Self {
            root,
            escapes: 0,
            climbs: false,
            components: SmallVec::new(),
            omitted: 0,
        };
        for segment in segments.skip(usize::from(root != Root::Relative)) {
            location.enter(segment);
        }
        location
    }

    fn enter(&mut self, segment: &'a str) {
        self.climbs |= is_parent(segment);
        if is_parent(segment) && self.omitted > 0 {
            self.omitted -= 1;
        } else if is_parent(segment) {
            let is_above = self.components.pop().is_none() && self.root != Root::Absolute;
            self.escapes += usize::from(is_above);
        } else if !matches!(segment, "" | ".") {
            if self.components.len() < MAX_COMPONENTS {
                self.components.push(segment)
            } else {
                self.omitted += 1;
            }
        }
        // This link leads back to the top, and is a way round every prefix.
        if let ["proc", _, "root"] | ["proc", _, "task", _, "root"] = *self.components
            && self.may_start_at_top()
        {
            self.components.clear();
            (self.root, self.escapes) = (Root::Absolute, 0);
        }
    }

    /// Whether the components may be counted from `/`. Enough `..` get there from anywhere.
    pub fn may_start_at_top(&self) -> bool {
        self.root == Root::Absolute || self.escapes > 0
    }

    /// The user whose home this is in, going by the usual layouts, and the components below it.
    pub fn in_home(&self) -> Option<(&'a str, &[&'a str])> {
        match (self.root, self.components.as_slice()) {
            (Root::Home(user), below) if self.escapes == 0 => Some((user, below)),
            (Root::Home(_), [user, below @ ..]) if self.escapes == 1 => Some((user, below)),
            _ if !self.may_start_at_top() => None,
            (_, ["root", below @ ..]) => Some(("root", below)),
            (_, ["home" | "Users", user, below @ ..] | ["var", "home", user, below @ ..]) => {
                Some((user, below))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Location<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.root {
            Root::Absolute => formatter.write_str("/")?,
            Root::Home(user) => write!(formatter, "~{user}/")?,
            Root::Relative => formatter.write_str("./")?,
        }
        (0..self.escapes).try_for_each(|_| formatter.write_str("../"))?;
        formatter.write_str(&self.components.join("/"))
    }
}
