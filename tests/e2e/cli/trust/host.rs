//! A made-up /etc and /usr/local, which each command sees in a mount namespace of its own.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::cli::prerequisites::with_private_mounts;
use crate::harness::{Finished, Launcher, Scratch, guard_agent, run_to_end, shell};

pub const BUNDLE: &str = "etc/ssl/certs/ca-certificates.crt";
pub const RED_HAT_BUNDLE: &str = "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem";
pub const HOST: &str = "mcp.example.test";

/// Stands in for Red Hat's tool, which makes the bundle from the anchors.
const UPDATE_CA_TRUST: &str = r#"#!/bin/sh -e
[ "$1" = extract ]
[ ! -e /etc/refuse ] || { echo "p11-kit: no room" >&2; exit 1; }
cd /etc/pki/ca-trust
for file in source/anchors/*; do echo "- ${file##*/}"; cat "$file"; done >extracted/pem/tls-ca-bundle.pem
"#;

pub fn policy(urls: &[&str]) -> String {
    let entry = |(at, url)| format!("  s{at}: {{match: {{url: '{url}'}}}}\n");
    let entries: String = urls.iter().enumerate().map(entry).collect();
    format!("version: 1\nservers:\n{entries}")
}

pub fn some_root() -> String {
    let made = rcgen::generate_simple_self_signed(["other.test".into()]);
    made.unwrap().cert.pem()
}

pub struct Host(pub Scratch);

impl Host {
    pub fn bare() -> Self {
        let files = Scratch::new();
        fs::set_permissions(files.root(), Permissions::from_mode(0o755)).unwrap();
        files.write("etc/passwd", "root:x:0:0::/root:/bin/sh\n");
        files.write("policy.yaml", policy(&[&format!("https://{HOST}/*")]));
        for folder in ["local/share/ca-certificates", "local/bin", "lib"] {
            fs::create_dir_all(files.path(folder)).unwrap();
        }
        Self(files)
    }

    /// Its store has been made by the real `update-ca-certificates`.
    pub fn debian() -> Self {
        let host = Self::bare();
        host.0.write("etc/ca-certificates.conf", "# None.\n");
        (host.0).write("local/share/ca-certificates/corp.crt", some_root());
        host.sh("umask 022 && mkdir -p /etc/ssl/certs && update-ca-certificates");
        host
    }

    pub fn red_hat() -> Self {
        let host = Self::bare();
        (host.0).write("etc/pki/ca-trust/source/anchors/corp.crt", some_root());
        host.0.write(RED_HAT_BUNDLE, "");
        fs::create_dir_all(host.0.path("etc/ssl/certs")).unwrap();
        symlink(format!("/{RED_HAT_BUNDLE}"), host.0.path(BUNDLE)).unwrap();
        host.0.write("tool", UPDATE_CA_TRUST);
        host.sh("install tool /usr/local/bin/update-ca-trust && update-ca-trust extract");
        host
    }

    /// The state directory is the default one, in a private /var/lib.
    pub fn inside(&self, command: &Command) -> Command {
        let mut private = with_private_mounts(
            "mount -n --bind lib /var/lib && mount -n -t tmpfs none /run && \
             mount -n --bind local /usr/local && mount -n --bind etc /etc && umask 077",
        );
        private.current_dir(self.0.root());
        private.env_clear();
        private.env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        private.launching(command)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let run = run_to_end(self.inside(&shell(script)), "");
        assert_eq!(run.code, Some(0), "{script}: {run:?}");
        run.stdout
    }

    pub fn try_trust(&self, flags: &[&str]) -> Finished {
        let mut trust = guard_agent("trust");
        trust.args(flags).args(["--policy", "policy.yaml"]);
        run_to_end(self.inside(&trust), "")
    }

    #[track_caller]
    pub fn trust(&self, action: &str) -> Value {
        let run = self.try_trust(&[action, "--json"]);
        assert_eq!((run.code, &*run.stderr), (Some(0), ""), "{run:?}");
        run.stdout.parse().unwrap()
    }

    pub fn state(&self) -> PathBuf {
        self.0.path("lib/guard-agent")
    }

    /// Each path in /etc and among the local roots, with its owner, mode and content.
    pub fn files(&self) -> BTreeMap<String, String> {
        let mut found = BTreeMap::new();
        describe(&self.0.path("etc"), "/etc", &mut found);
        let roots = self.0.path("local/share/ca-certificates");
        describe(&roots, "/usr/local/share/ca-certificates", &mut found);
        found
    }
}

fn describe(path: &Path, name: &str, found: &mut BTreeMap<String, String>) {
    let status = path.symlink_metadata().unwrap();
    let content = match fs::read_link(path) {
        Ok(target) => target.display().to_string(),
        Err(_) => (fs::read(path).unwrap_or_default().escape_ascii()).to_string(),
    };
    let owner = format!("{}:{} {:o}", status.uid(), status.gid(), status.mode());
    found.insert(name.into(), format!("{owner} {content}"));
    for entry in path.read_dir().into_iter().flatten().map(Result::unwrap) {
        let name = format!("{name}/{}", entry.file_name().display());
        describe(&entry.path(), &name, found);
    }
}
