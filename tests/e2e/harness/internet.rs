//! A private network with remote MCP servers, and a private /etc whose store has only their root.

use std::net::IpAddr;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};

use super::needs::{checkout, installed};
use super::{Agent, Cgroup, Client, Launcher, Process, Scratch, Wire};
use super::{at_home, eventually, guard_agent, run_to_end, shell};

/// The common name of the origins' own root.
pub const ORIGIN_ROOT: &str = "Origins of the tests";
const NAMES: [&str; 5] = [
    "*.example.test",
    "*.other.test",
    "*.denied.test",
    "localhost",
    // The conformance suite asks for it on loopback, as a rebinding attack would.
    "evil.example.com",
];

/// `$1` is the folder of the test's files. The addresses are those set aside for documentation.
const SETUP: &str = r#"set -e
ip link set lo up
for address in 192.0.2.1/32 192.0.2.2/32; do ip address add $address dev lo; done
ip address add 2001:db8::1/128 dev lo nodad
mkdir "$1/layer" && mount -t tmpfs layer "$1/layer" && mkdir "$1/layer/upper" "$1/layer/work"
mount -t overlay etc -o "lowerdir=/etc,upperdir=$1/layer/upper,workdir=$1/layer/work" /etc
mount -t tmpfs roots /usr/local/share/ca-certificates
rm -rf /etc/resolv.conf /etc/hosts /etc/ssl/certs /etc/ca-certificates/update.d/*
mkdir /etc/ssl/certs
: > /etc/ca-certificates.conf
: > /etc/environment
sed -i "/^root:/s|:/root:|:$1:|" /etc/passwd
echo 'nameserver 127.0.53.53' > /etc/resolv.conf
echo '127.0.0.1 localhost' > /etc/hosts
cp "$1/root.crt" /usr/local/share/ca-certificates/
cp "$1/root.crt" /etc/ssl/certs/ca-certificates.crt
shift && exec "$@""#;

/// `tests/fixtures/remote/internet.mjs` says what it serves.
pub struct Internet {
    servers: (Process, Client),
    root: CertifiedIssuer<'static, KeyPair>,
    pub files: Scratch,
}

impl Internet {
    pub fn start() -> Self {
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(DnType::CommonName, ORIGIN_ROOT);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let root = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let files = Scratch::new();
        files.write("root.crt", root.pem());
        files.write("zone.json", "{}");
        files.write("requests.jsonl", "");
        let mut node = Command::new("node");
        node.arg(checkout("tests/fixtures/remote/internet.mjs"));
        node.arg(installed("node")).arg(files.root());
        let (mut unshare, mut setup) = (Command::new("unshare"), shell(SETUP));
        unshare.args(["--net", "--mount", "--propagation", "private"]);
        setup.arg(files.root());
        let mut servers = Client::spawn(unshare.launching(&setup.launching(&node)), Wire::Pipes);
        assert_eq!(servers.1.receive_line(), b"ready\n");
        let internet = Self {
            servers,
            root,
            files,
        };
        internet.certify(
            "origin",
            CertificateParams::new(NAMES.map(String::from)).unwrap(),
        );
        internet
    }

    /// Has the origin show such a certificate, under its root, to those who ask for `host`.
    pub fn certify(&self, host: &str, params: CertificateParams) {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.root).unwrap();
        (self.files).write(
            &format!("{host}.pem"),
            certificate.pem() + &key.serialize_pem(),
        );
    }

    /// From now on `host` has this address alone, and every other name its usual one.
    pub fn move_host(&self, host: &str, address: &str) {
        let octets = match address.parse().unwrap() {
            IpAddr::V4(address) => hex::encode(address.octets()),
            IpAddr::V6(address) => hex::encode(address.octets()),
        };
        self.files
            .replace("zone.json", json!({host: octets}).to_string());
    }

    /// The requests that the origin and the proxy have had.
    pub fn requests(&self) -> Vec<Value> {
        let lines = self.files.read_text("requests.jsonl");
        lines.lines().map(|line| line.parse().unwrap()).collect()
    }

    fn entering(&self, namespaces: &[&str], command: &Command) -> Command {
        let mut nsenter = Command::new("nsenter");
        let pid = self.servers.0.pid().as_raw_pid();
        nsenter.arg(format!("--target={pid}")).args(namespaces);
        nsenter.launching(command)
    }

    /// `command` in this network, with this /etc.
    pub fn inside(&self, command: &Command) -> Command {
        self.entering(&["--net", "--mount"], command)
    }

    /// An agent with this /etc. It stays in the tests' own network, where its metrics can be read.
    pub fn agent(&self, policy: &str) -> Agent {
        Agent::guarding(Cgroup::new(), policy, |run| {
            run.env_remove("SSL_CERT_FILE").env_remove("SSL_CERT_DIR");
            *run = self.entering(&["--mount"], run);
        })
    }

    /// An agent that inspects the hosts which its policy names.
    pub fn trusted_agent(&self, policy: &str) -> Agent {
        let agent = self.agent(policy);
        self.trust(&agent, "install");
        agent
    }

    /// `guard-agent trust VERB`. Returns once the agent has taken up the change.
    #[track_caller]
    pub fn trust(&self, agent: &Agent, verb: &str) {
        let mut trust = guard_agent("trust");
        trust.arg(verb).arg("--state-dir").arg(agent.state_dir());
        trust.arg("--policy").arg(agent.files.path("policy.yaml"));
        let before = agent.process.stderr().len();
        let finished = run_to_end(self.inside(&trust), "");
        assert_eq!(finished.code, Some(0), "{finished:?}");
        let roots = guard_host::trust::Roots::read(&agent.state_dir()).unwrap();
        let expected = format!("remote hosts with a root: {}\n", roots.hosts.len());
        eventually(|| {
            let log = agent.process.stderr().split_off(before);
            log.contains(&expected).then_some(()).ok_or(log)
        });
    }

    /// `command` as a user would run it after a login: in the agent's scope, with the variables of
    /// /etc/environment.
    pub fn logged_in(&self, agent: &Agent, home: &Scratch, command: &Command) -> Command {
        let login = shell(r#"set -a && . /etc/environment && exec "$@""#);
        let inside = self.inside(&at_home(home, &login.launching(command)));
        agent.scope().enter(&inside)
    }
}
