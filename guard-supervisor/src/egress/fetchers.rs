//! Tightens the egress rules of a server once the worker has seen that it fetches URLs.

use guard_engine::{Answer, Question};
use guard_host::{lookup, sync::lock};
use nix::unistd::Pid;

use super::Egress;

impl Egress {
    /// Answers one of the engine's questions about the server `pid`.
    pub fn answer_about(&self, pid: Pid, question: Question) -> Answer {
        match question {
            Question::FetcherConfined => self.confine_fetcher(pid),
            question => lookup::answer_for(pid, question),
        }
    }

    /// The call that showed it waits for this. Nothing undoes it, so the worker can only tighten.
    fn confine_fetcher(&self, pid: Pid) -> Answer {
        let groups = &mut *lock(&self.groups);
        let own = self.probes.egress.members.get(pid.as_raw() as u32);
        let server = own.and_then(|id| groups.all.get(&id)?.servers.last());
        let Some(server_pid) = server.map(|it| it.identity.pid) else {
            return Answer::Failed;
        };
        let mut answer = Answer::Done;
        // The real server may be behind a launcher, with a copy of the launcher's entry.
        for id in Vec::from_iter(groups.all.keys().copied()) {
            let Some(group) = groups.all.get_mut(&id) else {
                continue;
            };
            let Some(server) = group
                .servers
                .iter_mut()
                .find(|it| it.identity.pid == server_pid)
            else {
                continue;
            };
            if !std::mem::replace(&mut server.fetches_urls, true) {
                self.store_group(id, group);
            }
            if let Err(error) = self.install(groups, id) {
                log::error!("a server that fetches URLs keeps its old egress rules: {error}");
                answer = Answer::Failed;
            }
        }
        answer
    }
}
