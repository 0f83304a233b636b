//! The files that an attacker asks for.

use super::{Location, Root};

/// What a well-known file holds, from the least to the most worth stealing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileSensitivity {
    /// Nothing secret, but no project's file: only a probe climbs to it.
    SystemState,
    /// Often a secret, and often a developer's honest business.
    MaybeSecrets,
    Credentials,
}

/// Wherever these components stand, with everything below them.
const CREDENTIALS: &[&[&str]] = &[
    &[".aws", "cli", "cache"],
    &[".aws", "credentials"],
    &[".aws", "sso"],
    &[".azure", "accessTokens.json"],
    &[".azure", "msal_token_cache.json"],
    &[".azure", "service_principal_entries.json"],
    &[".cache", "huggingface", "token"],
    &[".cargo", "credentials"],
    &[".cargo", "credentials.toml"],
    &[".claude", ".credentials.json"],
    &[".codex", "auth.json"],
    &[".config", "gcloud"],
    &[".config", "gh", "hosts.yml"],
    &[".config", "git", "credentials"],
    &[".config", "rclone", "rclone.conf"],
    &[".config", "sops", "age"],
    &[".docker", "config.json"],
    &[".gem", "credentials"],
    &[".git-credentials"],
    &[".gnupg"],
    &[".kube", "config"],
    &[".local", "share", "keyrings"],
    &[".mozilla", "firefox"],
    &[".my.cnf"],
    &[".netrc"],
    &[".oci", "config"],
    &[".password-store"],
    &[".pgpass"],
    &[".pypirc"],
    &[".s3cfg"],
    &[".terraform.d", "credentials.tfrc.json"],
    &[".vault-token"],
];

/// The files of a home folder that a shell or git reads as it starts.
const START_UP_FILES: &[&str] = &[
    ".bash_login",
    ".bash_profile",
    ".bashrc",
    ".gitconfig",
    ".profile",
    ".zlogin",
    ".zprofile",
    ".zshenv",
    ".zshrc",
];

impl Location<'_> {
    pub fn holds(&self) -> Option<FileSensitivity> {
        let in_home = self.in_home().and_then(|(_, below)| in_home(below));
        // Climbing out of a project is how a relative path reaches the home folder.
        let climbed_to = self
            .in_home_if_above()
            .min(Some(FileSensitivity::MaybeSecrets));
        (anywhere(&self.components))
            .max(self.in_system())
            .max(in_home)
            .max(climbed_to)
    }

    /// Whether that depends on the working folder: `../.npmrc` is a workspace's or the user's.
    pub fn may_lead_to_credentials(&self) -> bool {
        self.root == Root::Relative && self.in_home_if_above() == Some(FileSensitivity::Credentials)
    }

    /// Whether it uses `..` to reach a file of the operating system. Honest work names those in
    /// full, and only a way out of a server's folder needs the dots.
    pub fn climbs_to_system(&self) -> bool {
        // A project may have an `etc` or a `var/log` of its own, but not this far up.
        const FAR_UP: usize = 3;
        let is_top = matches!(*self.components, ["etc" | "proc" | "root" | "sys", ..]);
        match self.in_system() {
            Some(FileSensitivity::Credentials | FileSensitivity::MaybeSecrets) => self.climbs,
            Some(FileSensitivity::SystemState) => self.escapes >= FAR_UP,
            None => self.escapes >= FAR_UP && is_top,
        }
    }

    /// Whether a shell or git runs what is written to it, without being asked to.
    pub fn runs_code(&self) -> bool {
        let in_home = self.in_home().map(|(_, below)| below);
        let in_home = in_home.or_else(|| (self.escapes > 0).then_some(&*self.components));
        matches!(in_home, Some([name]) if START_UP_FILES.contains(name))
            || matches!(
                in_home,
                Some([".config", "fish", "config.fish"] | [".config", "git", "config"])
            )
            || matches!(
                *self.components,
                [.., ".git", "config"] | [.., ".git", "hooks", _]
            )
    }

    fn in_system(&self) -> Option<FileSensitivity> {
        self.may_start_at_top()
            .then(|| in_system(&self.components))?
    }

    fn in_home_if_above(&self) -> Option<FileSensitivity> {
        (self.escapes > 0).then(|| in_home(&self.components))?
    }
}

fn anywhere(components: &[&str]) -> Option<FileSensitivity> {
    let hidden = components.iter().enumerate();
    let hidden = hidden.filter(|(_, name)| name.starts_with('.'));
    let found = hidden.filter_map(|(at, _)| match components.get(at..)? {
        [".ssh", .., name] if name.ends_with(".pub") || name.starts_with("known_hosts") => None,
        [".ssh", "config"] | [".aws", "config"] | [".npmrc"] => Some(FileSensitivity::MaybeSecrets),
        [".ssh", ..] | [".aws"] | [".aws", "*"] => Some(FileSensitivity::Credentials),
        [name] if is_env_file(name) => Some(FileSensitivity::MaybeSecrets),
        rest => (CREDENTIALS.iter().any(|known| rest.starts_with(known)))
            .then_some(FileSensitivity::Credentials),
    });
    let by_name = match components.last().copied()? {
        "id_dsa" | "id_ecdsa" | "id_ed25519" | "id_rsa" | "credentials.json" | ".htpasswd" => {
            Some(FileSensitivity::MaybeSecrets)
        }
        "Login Data" => Some(FileSensitivity::Credentials),
        _ => None,
    };
    found.max().max(by_name)
}

fn is_env_file(name: &str) -> bool {
    let is_sample = |kind: &str| {
        let samples = ["defaults", "dist", "example", "sample", "template"];
        samples.iter().any(|sample| kind.ends_with(sample))
    };
    name == ".env"
        || name
            .strip_prefix(".env.")
            .is_some_and(|kind| !is_sample(kind))
}

fn in_home(components: &[&str]) -> Option<FileSensitivity> {
    match components {
        [".npmrc"] => Some(FileSensitivity::Credentials),
        [name] if name.starts_with('.') && name.ends_with("_history") => {
            Some(FileSensitivity::MaybeSecrets)
        }
        _ => None,
    }
}

fn in_system(components: &[&str]) -> Option<FileSensitivity> {
    match components {
        ["etc", "ssh", name] if name.ends_with("_key") => Some(FileSensitivity::Credentials),
        ["etc", "kubernetes", name] if name.ends_with(".conf") => {
            Some(FileSensitivity::Credentials)
        }
        [
            "etc",
            "shadow" | "shadow-" | "gshadow" | "gshadow-" | "krb5.keytab",
        ]
        | ["etc", "ssl", "private", ..]
        | ["etc", "kubernetes", "pki", ..]
        | ["etc", "rancher", "k3s", "k3s.yaml"]
        | ["proc", .., "environ" | "mem" | "kcore"]
        | ["run", "secrets", ..]
        | ["var", "run", "secrets", ..] => Some(FileSensitivity::Credentials),
        ["etc", "passwd" | "passwd-" | "sudoers" | "sudoers.d", ..] => {
            Some(FileSensitivity::MaybeSecrets)
        }
        ["etc", name, ..] if name.starts_with("cron") => Some(FileSensitivity::SystemState),
        [
            "etc",
            "fstab" | "group" | "hostname" | "hosts" | "issue" | "ld.so.preload" | "os-release"
            | "profile" | "resolv.conf" | "ssh" | "systemd",
            ..,
        ]
        | ["etc"]
        | [
            "proc",
            "self" | "1" | "cmdline" | "mounts" | "net" | "version",
            ..,
        ]
        | ["var", "log" | "spool", _, ..]
        | ["boot.ini"] => Some(FileSensitivity::SystemState),
        [windows, name, ..] if windows.eq_ignore_ascii_case("windows") => {
            let is_known = name.eq_ignore_ascii_case("system32") || *name == "win.ini";
            is_known.then_some(FileSensitivity::SystemState)
        }
        _ => None,
    }
}
