//! Decides what becomes of one connection to a host that is known to serve MCP.

use std::{
    os::fd::AsFd,
    sync::{Arc, PoisonError},
    time::Duration,
};

use guard_common::{Hello, Passage};
use guard_engine::{Mode, ProcessPolicy, RemoteUrl, ServerPolicy, Untrusted};
use guard_host::{
    identity::{Client, Identity},
    messages::{Inspection, MissedRemote, Order, RemoteRefusal, Reply, Request},
    process,
    sync::lock,
    trust::Distrust,
};

use super::{Remotes, pid_of, routes::Route, socket::ClientSocket, url_of};
use crate::{target::Target, waiting::wait_until, worker_link::WORKER_TIMEOUT};

/// The client is held still while the worker reads its ClientHello.
const HELLO_TIMEOUT: Duration = Duration::from_millis(500);

/// A connection, with what the policy says of it.
struct Connection<'a> {
    hello: &'a Hello,
    url: RemoteUrl,
    /// `None` if it has not been looked for, or its process no longer has it.
    socket: Option<ClientSocket>,
    client: Option<Target>,
    identity: Identity,
    policy: Arc<ProcessPolicy>,
    is_named: bool,
    is_enforced: bool,
    /// The host is enforced, or else one of its paths is.
    is_partly_enforced: bool,
    /// Every entry that its requests could fall under denies the launch.
    is_denied: bool,
}

/// Why a connection is not inspected.
enum Obstacle {
    /// Nobody has asked for that.
    Unasked(String),
    Failed(String),
    /// A successor will decide.
    Leaving,
}

impl Connection<'_> {
    fn is_held(&self) -> bool {
        self.hello.passage == Passage::HELD
    }

    fn may_pass_unread(&self) -> bool {
        let needs_reading = self.is_named && self.policy.untrusted() == Untrusted::Refuse;
        !((self.is_enforced && self.is_denied) || (self.is_partly_enforced && needs_reading))
    }

    /// If only some paths are denied, the relay can let the others pass.
    fn is_whole_host_denied(&self) -> bool {
        let patterns = self.policy.url_patterns();
        let mut matching = patterns.filter(|pattern| pattern.matches(&self.url));
        self.is_denied && (!self.is_named || matching.any(|pattern| pattern.is_for_whole_host()))
    }
}

impl Remotes {
    pub(super) fn decide(&self, hello: &Hello) {
        let is_held = hello.passage == Passage::HELD;
        let now = self.probes.hellos.hellos.get(hello.cookie);
        // After a restart it is reported twice.
        if is_held && now.is_some_and(|now| now.passage == Passage::OPEN) {
            return;
        }
        let socket = is_held.then(|| ClientSocket::find(self.scope, hello));
        let socket = socket.flatten();
        let Some(url) = url_of(hello).filter(|url| self.is_known(hello, url)) else {
            return self.release(hello, socket.as_ref());
        };
        let connection = self.examine(hello, url, socket);
        if connection.is_enforced && connection.is_whole_host_denied() {
            return self.refuse(&connection, RemoteRefusal::Denied);
        }
        if self.is_left_to_stdio(&connection) {
            return self.release(hello, connection.socket.as_ref());
        }
        let client = connection.client.as_ref();
        let usage = client.and_then(|client| self.usages.enter(client, &connection.identity));
        let (reason, is_gap) = match self.inspect(&connection, usage) {
            Ok(()) | Err(Obstacle::Leaving) => return,
            Err(Obstacle::Unasked(reason)) => (reason, false),
            Err(Obstacle::Failed(reason)) => (reason, true),
        };
        if connection.may_pass_unread() {
            self.pass_unread(connection, usage, reason, is_gap);
        } else {
            self.refuse_unread(&connection, reason);
        }
    }

    /// For one that has passed unread, once the policy has changed.
    pub(super) fn refuse_if_forbidden(&self, hello: &Hello) {
        let url = url_of(hello).filter(|url| self.is_known(hello, url));
        let Some((url, socket)) = url.zip(ClientSocket::find(self.scope, hello)) else {
            return;
        };
        let connection = self.examine(hello, url, Some(socket));
        if !connection.may_pass_unread() {
            self.refuse_unread(&connection, "it connected under another policy".into());
        }
    }

    fn refuse_unread(&self, connection: &Connection, reason: String) {
        match connection.is_denied {
            true => self.refuse(connection, RemoteRefusal::Denied),
            false => self.refuse(connection, RemoteRefusal::Unread(reason)),
        }
    }

    fn is_known(&self, hello: &Hello, url: &RemoteUrl) -> bool {
        let (uid, pid) = (hello.caller.uid, pid_of(hello));
        if self.scope.contains(pid) && guard_host::child::is_own(pid) {
            return false;
        }
        if self.is_known_to_all(hello, url) {
            return true;
        }
        let is_configured = self.configured.confirm(uid, pid, url);
        if !is_configured {
            self.update_held_hosts();
        }
        is_configured
    }

    fn examine<'a>(
        &self,
        hello: &'a Hello,
        url: RemoteUrl,
        socket: Option<ClientSocket>,
    ) -> Connection<'a> {
        let pid = (socket.as_ref()).map_or(pid_of(hello), |socket| socket.holder.pid);
        let client = Target::bare(pid).ok().filter(|_| self.scope.contains(pid));
        let seen = client.as_ref().map(|_| Client::of(pid));
        let seen = seen.filter(|seen| !seen.program.is_empty());
        let seen = seen.unwrap_or_else(|| {
            let name = hello.caller.name.split(|byte| *byte == 0).next();
            let label = String::from_utf8_lossy(name.unwrap_or_default());
            let pid = pid.as_raw();
            Client {
                pid,
                ..Client::unseen(&label)
            }
        });
        let uid = match hello.caller.pid {
            0 => process::status(pid).map_or(u32::MAX, |status| status.ruid),
            _ => hello.caller.uid,
        };
        let identity = Identity::of_remote(url.clone(), pid, uid).called_by(uid, seen);
        let policy = self.policy.get();
        let name = identity.name_under(&policy).name;
        let enforces = |name: &str| identity.mode_as(&policy, name) == Mode::Enforce;
        let is_enforced_path = |entry: &ServerPolicy| {
            (entry.url())
                .is_some_and(|pattern| !pattern.is_for_whole_host() && pattern.matches(&url))
                && enforces(entry.name())
        };
        Connection {
            is_partly_enforced: enforces(&name) || policy.servers().any(is_enforced_path),
            is_named: policy.names_url(&url),
            is_enforced: enforces(&name),
            is_denied: identity.is_denied(&policy, &name),
            hello,
            url,
            socket,
            client,
            identity,
            policy,
        }
    }

    /// Whether the client is a bridge to this host, such as mcp-remote, and so a server itself.
    fn is_left_to_stdio(&self, connection: &Connection) -> bool {
        let Some(client) = &connection.client else {
            return false;
        };
        let is_spliced = || {
            let spliced = self.sessions.sessions_where(|session| session.is_spliced());
            spliced.iter().any(|(_, pid)| *pid == client.pid)
        };
        Client::bridged_url(client.pid).is_some_and(|url| url.without_path() == connection.url)
            && (connection.may_pass_unread() || is_spliced())
    }

    /// Hands the connection to the worker.
    fn inspect(&self, connection: &Connection, usage: Option<u64>) -> Result<(), Obstacle> {
        let failed = |reason: &str| Obstacle::Failed(reason.into());
        let (hello, host) = (connection.hello, connection.url.host());
        let mut patterns = connection.policy.url_patterns();
        if !patterns.any(|pattern| pattern.is_inspectable() && pattern.matches(&connection.url)) {
            return Err(Obstacle::Unasked(
                "no entry of the policy names this exact host".into(),
            ));
        }
        let trust = Arc::clone(&lock(&self.trust));
        let inspected = trust.get(host);
        let inspected = inspected.ok_or_else(|| Obstacle::Unasked(Distrust::NoRoot.to_string()))?;
        if !connection.is_held() {
            return Err(failed(
                "it connected before the host was inspected: restart it",
            ));
        }
        let socket = connection.socket.as_ref();
        let socket =
            socket.ok_or_else(|| failed("the client has closed or passed on its socket"))?;
        (trust.check(socket.holder.pid, host)).map_err(|why| failed(&why.to_string()))?;
        let usage = usage.ok_or_else(|| failed("its user has too many remote sessions"))?;
        if connection.may_pass_unread() && self.usages.has_refused_certificate(usage) {
            return Err(failed("the client has refused the host's certificate"));
        }
        if hello.sent_bytes != 0 {
            return Err(failed("the client sends its TLS handshake in pieces"));
        }
        let uid = connection.identity.uid;
        self.user_policies.refresh_user(uid);
        wait_until(WORKER_TIMEOUT, || self.worker.progress().is_some());
        let is_leaving = self.is_leaving.read();
        let is_leaving = is_leaving.unwrap_or_else(PoisonError::into_inner);
        if *is_leaving {
            return Err(Obstacle::Leaving);
        }
        if self.worker.progress().is_none() {
            return Err(failed("the worker is not running"));
        }
        let unsteered = |error| failed(&format!("its connection could not be steered: {error}"));
        let route =
            Route::of(&socket.socket, uid, usage).map_err(|error| unsteered(error.into()))?;
        // A connection that the relay could only copy stays out of it, where no restart cuts it.
        let is_readable = |queued: &[u8]| {
            let request = Request::ClassifyHello(queued.into());
            // The client is held meanwhile, so it must not wait for room to send.
            self.worker.is_backed_up()
                || self.worker.ask_once(request, HELLO_TIMEOUT) != Some(Reply::WithoutHttp1)
        };
        let relayed = socket.redirect(&route.network, &self.probes.hellos, is_readable);
        let relayed = (relayed.map_err(unsteered)?)
            .ok_or_else(|| failed("the client does not offer HTTP/1.1"))?;
        self.routes.add(hello.cookie, route);
        let inspection = Inspection {
            server: server_id(&connection.url),
            route: hello.cookie,
            host: host.into(),
            identity: Box::new(connection.identity.clone()),
            certificate: inspected.certificate.clone(),
            is_proxied: hello.reader.is_proxied != 0,
            is_enforced: connection.is_partly_enforced,
            may_pass_unread: connection.may_pass_unread(),
        };
        if !(self.worker).tell(&Order::Inspect(inspection), &[relayed.as_fd()]) {
            self.routes.remove(hello.cookie);
        }
        Ok(())
    }

    fn pass_unread(
        &self,
        connection: Connection,
        usage: Option<u64>,
        reason: String,
        is_gap: bool,
    ) {
        let identity = Box::new(connection.identity);
        if connection.is_denied && !usage.is_some_and(|id| self.usages.is_listed(id)) {
            let (identity, killed) = (identity.clone(), false);
            (self.worker).tell(&Order::LaunchDenied { identity, killed }, &[]);
        }
        let missed = MissedRemote {
            identity,
            reason,
            is_gap,
        };
        self.usages.note_missed(usage, connection.hello, missed);
        self.release(connection.hello, connection.socket.as_ref());
    }

    fn release(&self, hello: &Hello, socket: Option<&ClientSocket>) {
        if hello.passage == Passage::HELD
            && let Err(error) = self.probes.hellos.open(hello.cookie)
        {
            log::error!("cannot let a connection go on: {error}");
        }
        socket.inspect(|socket| socket.flush());
    }

    /// One whose socket cannot be found stays held, and so gets nowhere either.
    fn refuse(&self, connection: &Connection, refusal: RemoteRefusal) {
        let is_unsought = connection.socket.is_none() && !connection.is_held();
        let late = is_unsought.then(|| ClientSocket::find(self.scope, connection.hello));
        let socket = (connection.socket.as_ref()).or(late.as_ref().and_then(Option::as_ref));
        let identity = Box::new(connection.identity.clone());
        if socket.is_some() || connection.is_held() {
            (self.worker).tell(&Order::RemoteRefused { identity, refusal }, &[]);
        } else {
            let cause = "a connection that the policy refuses had ended before it could be reset";
            self.worker.tell_unconfined(&identity, cause.into());
        }
        socket.inspect(|socket| socket.reset(&self.probes.hellos));
    }
}

/// Under this id the worker keeps the host's sessions, also across a restart.
fn server_id(url: &RemoteUrl) -> u64 {
    guard_common::HostKey::new(&url.authority(), 0, 0).hash
}
