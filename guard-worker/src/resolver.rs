//! Answers the engine's questions in this process's own view. A host's addresses come from the
//! system's resolver, on threads that nothing waits for.

use std::{
    collections::HashMap,
    env,
    net::{IpAddr, ToSocketAddrs},
    path::PathBuf,
    rc::Rc,
    sync::{LazyLock, Mutex},
    thread,
    time::{Duration, Instant},
};

use guard_engine::{Answer, Question};
use guard_host::{
    lookup::{DEADLINE, real_path},
    program::WorkingFolder,
    sync::lock,
};
use tokio::{
    sync::{Semaphore, oneshot},
    task::spawn_local,
    time::timeout,
};

use crate::quota::UserQuota;

/// libc does not say how long an answer is good for. A short life narrows the room for rebinding.
const LIFETIME: Duration = Duration::from_secs(30);
const MAX_NAMES: usize = 1024;

/// The wait while the resolver seems to be down. Otherwise each call would stall for the deadline.
const SHORT_DEADLINE: Duration = Duration::from_millis(200);

/// A look-up cannot be cancelled, so one that misses its deadline keeps its thread for a while.
static THREADS: Semaphore = Semaphore::const_new(128);
static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

/// Answers one of the engine's questions in this process's own view, within the deadline.
pub async fn answer_here(question: Question, asker: Option<Rc<UserQuota>>) -> Answer {
    match question {
        Question::Addresses(host) => addresses(host, asker).await,
        Question::AddressesOfEach(hosts) => addresses_of_each(hosts, asker).await,
        Question::RealPath(path) => {
            let home = env::var_os("HOME").map(PathBuf::from);
            let look_up = move || real_path::answer(&path, home, WorkingFolder::Entered);
            let lookup = tokio::task::spawn_blocking(look_up);
            let answer = tokio::time::timeout(DEADLINE, lookup).await;
            answer.ok().and_then(Result::ok).unwrap_or(Answer::Failed)
        }
        // Only `run` has the probes that judge connections.
        Question::FetcherConfined => Answer::Done,
    }
}

/// Waits for all at once, so that many names take no longer than one.
async fn addresses_of_each(hosts: Vec<String>, asker: Option<Rc<UserQuota>>) -> Answer {
    let start = |host| spawn_local(addresses(host, asker.clone()));
    let mut answers = Vec::new();
    for lookup in Vec::from_iter(hosts.into_iter().map(start)) {
        answers.push(lookup.await.unwrap_or(Answer::Failed));
    }
    Answer::Each(answers)
}

/// Failures are not kept, and an answer that comes late is: either way a retry can succeed.
async fn addresses(host: String, asker: Option<Rc<UserQuota>>) -> Answer {
    let uid = asker.as_ref().and_then(|user| user.uid());
    let time_limit = lock(&CACHE).time_limit(uid, Instant::now());
    let answer = timeout(time_limit, look_up(host, asker)).await;
    if answer.is_err() {
        lock(&CACHE).note_timeout(uid, Instant::now());
    }
    answer.ok().flatten().unwrap_or(Answer::Failed)
}

async fn look_up(host: String, asker: Option<Rc<UserQuota>>) -> Option<Answer> {
    if let Some(addresses) = lock(&CACHE).get(&host, Instant::now()) {
        return Some(Answer::Addresses { host, addresses });
    }
    let user_permit = match asker {
        Some(user) => user.lookup_permit().await,
        None => None,
    };
    let permit = THREADS.acquire().await.ok()?;
    let (sender, answer) = oneshot::channel();
    let look_up = move || {
        let found = (host.as_str(), 0).to_socket_addrs().into_iter().flatten();
        let addresses: Vec<_> = found.map(|socket| socket.ip()).collect();
        drop((permit, user_permit));
        if !addresses.is_empty() {
            lock(&CACHE).insert(host.clone(), addresses.clone(), Instant::now());
            let _ = sender.send(Answer::Addresses { host, addresses });
        }
    };
    let thread = thread::Builder::new().name("guard-resolver".into());
    thread.spawn(look_up).ok()?;
    answer.await.ok()
}

#[derive(Default)]
struct Cache {
    names: HashMap<String, (Instant, Vec<IpAddr>)>,
    /// Each user's last look-up that timed out, if none has been answered since.
    timeouts: HashMap<Option<u32>, Instant>,
}

impl Cache {
    fn get(&self, host: &str, now: Instant) -> Option<Vec<IpAddr>> {
        let (expiry, addresses) = self.names.get(host)?;
        (now < *expiry).then(|| addresses.clone())
    }

    fn insert(&mut self, host: String, addresses: Vec<IpAddr>, now: Instant) {
        if self.names.len() >= MAX_NAMES {
            let oldest = self.names.values().map(|&(expiry, _)| expiry).min();
            self.names.retain(|_, (expiry, _)| Some(*expiry) > oldest);
        }
        self.names.insert(host, (now + LIFETIME, addresses));
        self.timeouts.clear();
    }

    fn note_timeout(&mut self, uid: Option<u32>, now: Instant) {
        self.timeouts.insert(uid, now);
    }

    fn time_limit(&self, uid: Option<u32>, now: Instant) -> Duration {
        match self.timeouts.get(&uid) {
            Some(&last) if now < last + LIFETIME => SHORT_DEADLINE,
            _ => DEADLINE,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cache_forgets_what_is_old_and_what_does_not_fit() {
        let mut cache = Cache::default();
        let start = Instant::now();
        let addresses = vec![IpAddr::from([192, 0, 2, 1])];
        for n in 0..=MAX_NAMES {
            let now = start + Duration::from_millis(n as u64);
            cache.insert(n.to_string(), addresses.clone(), now);
        }
        assert_eq!(cache.names.len(), MAX_NAMES);
        assert_eq!(cache.get("0", start), None);
        assert_eq!(cache.get("1", start), Some(addresses));
        assert_eq!(cache.get("1", start + 2 * LIFETIME), None);
    }

    #[test]
    fn a_timeout_shortens_that_users_waits_until_an_answer_comes() {
        let mut cache = Cache::default();
        let now = Instant::now();
        cache.note_timeout(Some(1), now);
        assert_eq!(cache.time_limit(Some(1), now), SHORT_DEADLINE);
        assert_eq!(cache.time_limit(Some(2), now), DEADLINE);
        assert_eq!(cache.time_limit(Some(1), now + LIFETIME), DEADLINE);
        cache.insert("a".into(), Vec::new(), now);
        assert_eq!(cache.time_limit(Some(1), now), DEADLINE);
    }
}
