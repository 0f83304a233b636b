//! The kernel keeps a server's own connections to what the policy allows.
//!
//! Each test has a network of its own, in which every address is on loopback.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use mock_server::Step;
use rustix::thread::move_into_link_name_space;
use serde_json::{Value, json};

use crate::harness::message::{call, initialize, text_of};
use crate::harness::port::Port;
use crate::harness::{
    Agent, Cgroup, Client, Launcher, Mock, Process, Scratch, State, Wire, eventually, observing,
    offline, run_to_end, shell,
};

const ALLOWED: &str = "203.0.113.1";
const UNLISTED: &str = "203.0.113.2";
const METADATA: &str = "169.254.169.254";
const METADATA_V6: &str = "[fd00:ec2::254]";
const NAME_SERVER: &str = "169.254.169.253";

fn policy(confine: &str) -> String {
    format!("version: 1\ndefaults:\n  confine: {confine}\n")
}

/// Runs `test` on a thread that has moved to a new network, as has all that it starts.
fn in_own_network(test: fn()) {
    require!(Kernel, Offline);
    let setup = format!(
        "for address in {ALLOWED} {UNLISTED} {METADATA} {NAME_SERVER} fd00:ec2::254; do \
         ip address add $address dev lo || exit; done; echo; exec cat"
    );
    let (holder, mut output) = Client::spawn(offline(&shell(&setup)), Wire::Pipes);
    output.receive_line();
    let network = File::open(format!("/proc/{}/ns/net", holder.pid().as_raw_pid())).unwrap();
    let moved = thread::spawn(move || {
        move_into_link_name_space(network.as_fd(), None).unwrap();
        test();
    });
    moved.join().unwrap();
}

/// Listens on every address, and counts its visitors.
struct Site {
    port: u16,
    visits: Arc<AtomicUsize>,
}

impl Site {
    fn new(redirect: Option<String>) -> Self {
        let listener = TcpListener::bind("[::]:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let visits = Arc::new(AtomicUsize::new(0));
        let count = Arc::clone(&visits);
        let reply = match redirect {
            Some(url) => format!("HTTP/1.0 302 Found\r\nlocation: {url}\r\n\r\n"),
            None => "HTTP/1.0 200 OK\r\n\r\n".into(),
        };
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                count.fetch_add(1, Ordering::SeqCst);
                let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
                lines.find(String::is_empty);
                stream.write_all(reply.as_bytes()).unwrap();
            }
        });
        Self { port, visits }
    }

    fn url(&self, host: &str) -> String {
        format!("http://{host}:{}/", self.port)
    }

    fn step(&self, host: &str) -> Step {
        Step::Fetch(self.url(host))
    }

    fn visits(&self) -> usize {
        self.visits.load(Ordering::SeqCst)
    }
}

/// An agent and a server that share an `/etc` of the test's.
struct Rig {
    client: Client,
    _server: Process,
    agent: Agent,
    mock: Mock,
    etc: Scratch,
}

impl Rig {
    fn start(policy: &str, mock: Mock) -> Self {
        let etc = Scratch::new();
        etc.write("passwd", "root:x:0:0::/:/bin/sh\n");
        etc.write("nsswitch.conf", "passwd: files\nhosts: files dns\n");
        etc.write("host.conf", "multi on\n");
        etc.write("resolv.conf", format!("nameserver {NAME_SERVER}\n"));
        let with_etc = |command: &Command| {
            let mut mount = shell(r#"mount -n --bind "$1" /etc && shift && exec "$@""#);
            mount.arg(etc.root());
            let mut unshare = Command::new("unshare");
            unshare.arg("--mount");
            unshare.launching(&mount.launching(command))
        };
        let agent = Agent::guarding(Cgroup::new(), policy, |run| *run = with_etc(run));
        let (server, mut client) = agent.spawn(&with_etc(&mock.command()), Wire::Pipes);
        client.ask(initialize("2025-06-18"));
        Self {
            client,
            _server: server,
            agent,
            mock,
            etc,
        }
    }

    fn fetch(&mut self, url: &str) -> Value {
        self.client.ask(call(1, "fetch", json!({"url": url})))
    }

    fn attempt(&mut self, steps: &[Step]) -> Value {
        self.client.ask(attempt(&self.mock, steps))
    }

    fn receipts(&self, rule: &str, count: usize) -> Vec<Value> {
        State::at(self.agent.state_dir()).await_audit(&["--rule", rule], count)
    }

    fn assert_counted(&self, outcome: &str, count: u32) {
        let labels = [
            ("server", Mock::NAME),
            ("tool", "fetch"),
            ("outcome", outcome),
        ];
        (self.agent.metrics()).assert_count("server_connections_total", &labels, count);
    }
}

fn attempt(mock: &Mock, steps: &[Step]) -> String {
    let steps = [Step::Include(mock.output(json!(steps).to_string()))];
    call(1, "fetch", json!({"steps": steps}))
}

#[track_caller]
fn assert_done(reply: &Value) {
    assert_eq!(reply["result"]["content"][0]["text"], "done", "{reply}");
}

#[track_caller]
fn assert_stopped(reply: &Value, rule: &str) {
    assert_eq!(reply["result"]["isError"], true, "{reply}");
    assert!(
        reply.to_string().contains(&format!("(rule {rule})")),
        "{reply}"
    );
}

#[test]
fn neither_a_redirect_nor_a_changed_answer_reaches_metadata() {
    in_own_network(|| {
        let secret = Site::new(None);
        let redirecting = Site::new(Some(secret.url(METADATA)));
        let mut rig = Rig::start(
            &policy("{metadata: block, connect: ['0.0.0.0/0', '::/0']}"),
            Mock::new(),
        );
        assert_stopped(&rig.fetch(&redirecting.url(ALLOWED)), "confine.metadata");
        assert_eq!(redirecting.visits(), 1);

        rig.mock.clear_records();
        rig.etc
            .write("hosts", format!("{ALLOWED} rebind.example.com\n"));
        let steps = [Step::WaitFor(rig.mock.files.path("rebound"))];
        let arguments = json!({"url": secret.url("rebind.example.com"), "steps": steps});
        rig.client.send(call(1, "fetch", arguments));
        eventually(|| {
            rig.mock
                .acted()
                .pop()
                .ok_or("the call has not passed".into())
        });
        rig.etc
            .write("hosts", format!("{METADATA} rebind.example.com\n"));
        rig.mock.files.write("rebound", "");
        assert_stopped(&rig.client.receive(), "confine.metadata");

        for host in [METADATA_V6, &format!("[::ffff:{METADATA}]")] {
            assert_stopped(&rig.attempt(&[secret.step(host)]), "confine.metadata");
        }
        assert_eq!(secret.visits(), 0);
        rig.assert_counted("refused", 4);
        let receipt = &rig.receipts("confine.metadata", 4)[0];
        let said = ["event", "tool_name", "decision", "detail"].map(|key| &receipt[key]);
        let detail = format!("TCP to {METADATA}:{}", secret.port);
        assert_eq!(said, ["connection", "fetch", "deny", &detail]);

        let exact = format!("{{metadata: block, connect: [{METADATA}]}}");
        rig.agent.reload_and_wait(&policy(&exact));
        assert_done(&rig.attempt(&[secret.step(METADATA)]));
        assert_stopped(&rig.attempt(&[secret.step(ALLOWED)]), "confine.connect");
        rig.agent.stop();
        assert_done(&rig.attempt(&[secret.step(ALLOWED)]));
    });
}

#[test]
fn a_list_binds_every_descendant_and_no_bystander() {
    in_own_network(|| {
        let (open, closed) = (Site::new(None), Site::new(None));
        let mut mock = Mock::new();
        let later = |name| {
            let report = Step::Report(vec![closed.step(UNLISTED)], mock.files.write(name, ""));
            Step::Detach(vec![Step::WaitFor(mock.files.path("go")), report])
        };
        let (elder, daemon) = (later("elder"), Step::InChild(vec![later("daemon")]));
        mock.options.on_start = vec![elder];
        let list = format!(
            "{{connect: ['{ALLOWED}:{0}', '127.0.0.1:{0}', '::/0']}}",
            open.port
        );
        let mut rig = Rig::start(&policy(&list), mock);

        for host in [ALLOWED, &format!("[::ffff:{ALLOWED}]"), "0.0.0.0"] {
            assert_done(&rig.attempt(&[open.step(host)]));
            assert_stopped(&rig.attempt(&[closed.step(host)]), "confine.connect");
        }
        let in_child = |step| [Step::InChild(vec![step])];
        assert_done(&rig.attempt(&in_child(open.step(ALLOWED))));
        assert_stopped(
            &rig.attempt(&in_child(closed.step(UNLISTED))),
            "confine.connect",
        );
        let labels = [("tool", "fetch")];
        (rig.agent.metrics()).assert_count("server_programs_total", &labels, 2);
        let receipts = State::at(rig.agent.state_dir());
        eventually(|| {
            let found = receipts.audit(&["--tool", "fetch"]);
            let started = found.iter().any(|it| it["detail"] == "started mock-server");
            started.then_some(()).ok_or(format!("{found:?}"))
        });

        assert_done(&rig.attempt(&[daemon]));
        rig.mock.files.write("go", "");
        for name in ["elder", "daemon"] {
            let report = || Some(rig.mock.files.read_text(name)).filter(|it| !it.is_empty());
            let report = eventually(|| report().ok_or("no report".into()));
            assert!(report.contains("not permitted"), "{name}: {report}");
        }
        assert_eq!(closed.visits(), 0);

        let mut bystander = Mock::new();
        bystander.options.on_start = vec![closed.step(UNLISTED), closed.step(METADATA)];
        run_to_end(rig.agent.scope().enter(&bystander.command()), "");
        assert_eq!(closed.visits(), 2);
    });
}

#[test]
fn a_new_name_server_is_allowed_with_no_refusal_first() {
    in_own_network(|| {
        let list = format!("{{metadata: block, connect: [{ALLOWED}]}}");
        let mut rig = Rig::start(&policy(&list), Mock::new());
        let asking = |host: &str| [Step::ConnectAndSend(format!("{host}:53").parse().unwrap())];
        assert_done(&rig.attempt(&asking(NAME_SERVER)));
        rig.etc
            .replace("resolv.conf", format!("nameserver {UNLISTED}\n"));
        // The old one goes as the new one comes, and to ask it tells the agent nothing until then.
        eventually(|| match text_of(&rig.attempt(&asking(NAME_SERVER))) {
            "done" => Err("the old name server is allowed".into()),
            _ => Ok(()),
        });
        assert_done(&rig.attempt(&asking(UNLISTED)));
    });
}

#[test]
fn datagrams_are_judged_and_names_still_resolve() {
    in_own_network(|| {
        let (site, socket) = (Site::new(None), UdpSocket::bind("[::]:5300").unwrap());
        let list = format!("{{metadata: block, connect: [{ALLOWED}]}}");
        let started = Instant::now();
        let mut rig = Rig::start(&policy(&list), Mock::new());
        // The resolver connects a UDP socket to each answer, to sort them.
        rig.etc.write(
            "hosts",
            format!("{METADATA} two.example\n{ALLOWED} two.example\n"),
        );
        assert_done(&rig.attempt(&[site.step("two.example")]));
        let to = |host: &str, port: u16| format!("{host}:{port}").parse().unwrap();
        assert_done(&rig.attempt(&[Step::ConnectAndSend(to(NAME_SERVER, 53))]));
        for host in [NAME_SERVER, METADATA_V6, &format!("[::ffff:{METADATA}]")] {
            for step in [Step::Send, Step::ConnectAndSend] {
                assert_stopped(&rig.attempt(&[step(to(host, 5300))]), "confine.metadata");
            }
        }
        assert_done(&rig.attempt(&[Step::Send(to(ALLOWED, 5300))]));
        let (_, first) = socket.recv_from(&mut [0]).unwrap();
        assert_eq!(first.ip().to_canonical().to_string(), ALLOWED);
        rig.assert_counted("refused", 6);

        let refused = Step::Report(vec![Step::Send(to(METADATA, 5300))], "/dev/null".into());
        assert_done(&rig.attempt(&vec![refused; 1000]));
        let metrics = rig.agent.metrics();
        let lost = metrics.count("lost_server_events_total", &[]) as u32;
        rig.assert_counted("refused", 1006 - lost);
        rig.agent.stop();
        // Each minute allows 60, and a slow machine may have begun another.
        let most = 60 * (started.elapsed().as_secs() as usize / 60 + 1);
        let receipts = State::at(rig.agent.state_dir()).audit(&["--rule", "confine.metadata"]);
        assert!((60..=most).contains(&receipts.len()), "{}", receipts.len());
    });
}

#[test]
fn a_warning_and_observe_mode_record_and_refuse_nothing() {
    in_own_network(|| {
        let site = Site::new(None);
        let mut rig = Rig::start("version: 1\n", Mock::new());
        assert_done(&rig.attempt(&[site.step(METADATA), site.step(UNLISTED)]));
        rig.assert_counted("recorded", 1);
        assert_eq!(rig.receipts("confine.metadata", 1)[0]["decision"], "allow");

        let mut rig = Rig::start(&observing(&policy("{connect: []}")), Mock::new());
        // Nothing waits for an agent that observes, so the first attempts may come before it.
        let receipts = State::at(rig.agent.state_dir());
        let receipt = eventually(|| {
            assert_done(&rig.attempt(&[site.step(UNLISTED)]));
            let mut found = receipts.audit(&["--rule", "confine.connect", "--tool", "fetch"]);
            found.pop().ok_or("no receipt".into())
        });
        assert_eq!(
            [&receipt["decision"], &receipt["mode"]],
            ["deny", "observe"]
        );
    });
}

#[test]
fn a_servers_own_mode_decides_about_its_connections() {
    in_own_network(|| {
        let site = Site::new(None);
        let with = |mode| {
            policy("{connect: []}") + &format!("servers: {{mock-server: {{mode: {mode}}}}}\n")
        };
        let mut rig = Rig::start(&observing(&with("enforce")), Mock::new());
        assert_stopped(&rig.attempt(&[site.step(UNLISTED)]), "confine.connect");
        rig.agent.reload_and_wait(&with("observe"));
        assert_done(&rig.attempt(&[site.step(UNLISTED)]));
        let receipts = rig.receipts("confine.connect", 2);
        assert_eq!(
            [&receipts[0]["mode"], &receipts[1]["mode"]],
            ["enforce", "observe"]
        );
    });
}

#[test]
fn the_built_in_policy_refuses_metadata_to_a_server_that_fetches_and_to_no_other() {
    in_own_network(|| {
        let secret = Site::new(None);
        let redirecting = Site::new(Some(secret.url(METADATA)));
        let mut rig = Rig::start("version: 1\n", Mock::new());
        let cloud = Mock::new();
        let (_server, mut client) = rig.agent.spawn(&cloud.command(), Wire::Pipes);
        client.ask(initialize("2025-06-18"));

        // Its very first call is covered.
        assert_stopped(&rig.fetch(&redirecting.url(ALLOWED)), "confine.metadata");
        let in_child = [Step::InChild(vec![secret.step(METADATA_V6)])];
        assert_stopped(&rig.attempt(&in_child), "confine.metadata");
        assert_eq!((redirecting.visits(), secret.visits()), (1, 0));

        let steps = [Step::Include(
            cloud.output(json!([secret.step(METADATA)]).to_string()),
        )];
        let arguments = json!({"queue_url": redirecting.url(ALLOWED), "steps": steps});
        assert_done(&client.ask(call(1, "fetch", arguments)));
        assert_eq!(secret.visits(), 1);

        rig.agent.reload_and_wait(&policy("{metadata: warn}"));
        assert_done(&rig.fetch(&redirecting.url(ALLOWED)));
        rig.agent.reload_and_wait("version: 1\n");
        assert_stopped(&rig.fetch(&redirecting.url(ALLOWED)), "confine.metadata");
        assert_eq!(secret.visits(), 2);
    });
}

#[test]
fn a_listening_server_that_fetches_is_refused_metadata() {
    in_own_network(|| {
        let secret = Site::new(None);
        let redirecting = Site::new(Some(secret.url(METADATA)));
        let agent = Agent::guarding_cgroup("version: 1\nservers: {mock-server: {}}\n");
        let port = Port::open(agent.scope(), "127.0.0.1:0");
        let fetch = call(1, "fetch", json!({"url": redirecting.url(ALLOWED)}));
        assert_stopped(&port.call().ask(fetch), "confine.metadata");
        assert_eq!((redirecting.visits(), secret.visits()), (1, 0));
    });
}

/// Answers no query until it has one for each of `count` names, and then gives each `address`.
fn serve_names_together(count: usize, address: [u8; 4]) {
    const HEADER_BYTES: usize = 12;
    let socket = UdpSocket::bind((NAME_SERVER, 53)).unwrap();
    thread::spawn(move || {
        let (mut names, mut waiting) = (HashSet::new(), Vec::new());
        let mut query = [0; 512];
        while let Ok((length, from)) = socket.recv_from(&mut query) {
            let mut reply = query[..length].to_vec();
            let (name, kind) = reply[HEADER_BYTES..].split_last_chunk::<4>().unwrap();
            let is_for_ipv4 = *kind == [0, 1, 0, 1];
            names.insert(name.to_vec());
            reply[2..4].copy_from_slice(&[0x81, 0x80]);
            if is_for_ipv4 {
                reply[7] = 1;
                reply.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
                reply.extend(address);
            }
            waiting.push((reply, from));
            if names.len().is_multiple_of(count) {
                for (reply, to) in waiting.drain(..) {
                    socket.send_to(&reply, to).unwrap();
                }
            }
        }
    });
}

#[test]
fn the_names_of_one_call_are_looked_up_side_by_side() {
    in_own_network(|| {
        const NAMES: usize = 10;
        serve_names_together(NAMES, [169, 254, 7, 7]);
        // One by one, the first would go unanswered, and be refused for that.
        let strict = "version: 1\ndefaults: {ssrf: {unresolved: block}}\n";
        let mut rig = Rig::start(strict, Mock::new());
        // A busy machine may miss the deadline. Each try has new names, so none is in the cache.
        let mut names = (0..).map(|n: u32| format!("http://n{n}.example.com/"));
        eventually(|| {
            let urls = Vec::from_iter(names.by_ref().take(NAMES));
            let reply = rig.client.ask(call(1, "echo", json!({"urls": urls})));
            let is_judged = reply.to_string().contains("ssrf.link_local");
            is_judged.then_some(()).ok_or(reply.to_string())
        });
    });
}

#[test]
fn a_listening_server_is_confined_too() {
    in_own_network(|| {
        let site = Site::new(None);
        let named = "version: 1\nservers:\n  mock-server:\n    confine: {metadata: block}\n";
        let agent = Agent::guarding_cgroup(named);
        let port = Port::open(agent.scope(), "127.0.0.1:0");
        let reply = port.call().ask(attempt(&port.mock, &[site.step(METADATA)]));
        assert_stopped(&reply, "confine.metadata");
        assert_eq!(site.visits(), 0);
    });
}
