//! Reads the frames of a server whose files are confined, for what they say about paths.

use guard_engine::{Frame, Side, receipt::Event, sanitised};
use guard_host::receipts::note;

use super::SessionDriver;

impl SessionDriver {
    pub(super) fn are_files_confined(&self) -> bool {
        let behind = self.info.behind.borrow();
        self.info.process.files_confined || behind.iter().any(|server| server.files_confined)
    }

    /// Call it before the frame's own call counts as under way.
    pub(super) fn follow_files(&self, from: Side, frame: &Frame) {
        let Some(bytes) = frame.bytes().filter(|_| self.are_files_confined()) else {
            return;
        };
        let calls = &self.info.calls;
        match (from, self.shared.egress.has_probes()) {
            (Side::Client, true) => {
                let is_idle = calls.tools.borrow().is_empty();
                calls.named_files.borrow_mut().note(bytes, is_idle);
            }
            (Side::Server, false) => {
                let paths = calls.reported_files.borrow_mut().new_in(bytes);
                paths.iter().for_each(|path| self.tell_of(path));
            }
            _ => {}
        }
    }

    /// The path is part of a result, so only the log gets it.
    fn tell_of(&self, path: &str) {
        log::warn!(
            "{} says that it was refused {path}. If it needs that, list it under confine.read or \
             confine.write",
            sanitised(&self.server)
        );
        if let Some(subject) = self.subject() {
            let mut draft = note(Event::File, subject)
                .under_rule("confine.files")
                .denied();
            if let [only] = &self.info.calls.tools.borrow()[..] {
                draft.tool = Some(only.clone());
            }
            let words = "the server says that it was refused a file; the log has its words";
            self.shared.record(draft.saying(words));
        }
    }
}
