//! Bounds the receipts for one server's connections, programs and refused files in a minute.

use std::collections::HashSet;

use guard_common::{EgressEvent, EgressEventKind};
use guard_engine::receipt::Event;

use super::refused_files::Refusal;

/// For connections, programs and files apart.
const MAX_RECEIPTS: u32 = 60;
/// Past those, a program still gets a receipt for its first start, up to this many names.
const MAX_NAMES: usize = 240;

/// What a server has done since its window opened.
#[derive(Default)]
pub struct Window {
    connections: u32,
    /// Those that are allowed, and reported only for learning.
    destinations: u32,
    programs: u32,
    /// The programs that have a receipt.
    names: HashSet<[u32; 4]>,
    /// Starts without a receipt: of those programs, and of others.
    repeated: u32,
    unnamed: u32,
    /// The refused paths that have a receipt, and the count of refusals of others.
    files: HashSet<Refusal>,
    other_files: u32,
}

impl Window {
    pub fn is_empty(&self) -> bool {
        self.connections == 0
            && self.destinations == 0
            && self.programs == 0
            && self.files.is_empty()
    }

    /// Counts a refused path, and says whether it gets a receipt. Each gets at most one.
    pub fn admits_file(&mut self, refusal: &Refusal) -> bool {
        if self.files.len() < MAX_RECEIPTS as usize {
            return self.files.insert(refusal.clone());
        }
        let is_other = !self.files.contains(refusal);
        self.other_files = self.other_files.saturating_add(is_other.into());
        false
    }

    /// Counts an event, and says whether it gets a receipt of its own.
    pub fn admits(&mut self, event: &EgressEvent) -> bool {
        if event.kind == EgressEventKind::ALLOWED {
            self.destinations = self.destinations.saturating_add(1);
            return self.destinations <= MAX_RECEIPTS;
        }
        if event.kind != EgressEventKind::PROGRAM {
            self.connections = self.connections.saturating_add(1);
            return self.connections <= MAX_RECEIPTS;
        }
        self.programs = self.programs.saturating_add(1);
        let is_new = self.names.len() < MAX_NAMES && self.names.insert(event.object);
        if is_new || self.programs <= MAX_RECEIPTS {
            return true;
        }
        let count = match self.names.contains(&event.object) {
            true => &mut self.repeated,
            false => &mut self.unnamed,
        };
        *count = count.saturating_add(1);
        false
    }

    /// The receipts that stand for the rest. A repeat hides nothing, so it is no gap.
    pub fn summaries(self) -> impl Iterator<Item = (Event, String)> {
        let connections = self.connections.saturating_sub(MAX_RECEIPTS);
        let all = [
            (
                Event::Connection,
                "further new destinations",
                self.destinations.saturating_sub(MAX_RECEIPTS),
            ),
            (
                Event::Gap,
                "further connections, with no receipts of their own",
                connections,
            ),
            (
                Event::Gap,
                "further programs, with no receipts of their own",
                self.unnamed,
            ),
            (
                Event::Program,
                "further starts of the same programs",
                self.repeated,
            ),
            (
                Event::File,
                "further refused files, with no receipts of their own",
                self.other_files,
            ),
        ];
        let counted = all.into_iter().filter(|(_, _, count)| *count > 0);
        counted.map(|(event, what, count)| (event, format!("{what}: {count}")))
    }
}
