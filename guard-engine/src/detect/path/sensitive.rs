//! The files that an attacker asks for.

use super::Location;

/// From the least to the most worth stealing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holds {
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

impl Location<'_> {
    pub fn holds(&self) -> Option<Holds> {
        let in_system = self.may_start_at_top().then(|| in_system(&self.components));
        // Climbing out of a project is how a relative path reaches the home folder.
        let climbed_to = (self.escapes > 0).then_some(self.components.as_slice());
        let in_home = self.in_home().map(|(_, below)| below).or(climbed_to);
        let in_home = in_home.and_then(self::in_home);
        // A project may have an `etc` of its own, but not this far up.
        let is_top = matches!(*self.components, ["etc" | "proc" | "root" | "sys", ..]);
        let far_up = (self.escapes >= 3 && is_top).then_some(Holds::SystemState);
        anywhere(&self.components)
            .max(far_up)
            .max(in_system.flatten())
            .max(in_home)
    }
}

fn anywhere(components: &[&str]) -> Option<Holds> {
    let hidden = components.iter().enumerate();
    let hidden = hidden.filter(|(_, name)| name.starts_with('.'));
    let found = hidden.filter_map(|(at, _)| match components.get(at..)? {
        [".ssh", .., name] if name.ends_with(".pub") || name.starts_with("known_hosts") => None,
        [".ssh", "config"] | [".aws", "config"] | [".npmrc"] => Some(Holds::MaybeSecrets),
        [".ssh", ..] | [".aws"] | [".aws", "*"] => Some(Holds::Credentials),
        [".git", "config"] => Some(Holds::SystemState),
        [name] if is_env_file(name) => Some(Holds::MaybeSecrets),
        rest => {
            (CREDENTIALS.iter().any(|known| rest.starts_with(known))).then_some(Holds::Credentials)
        }
    });
    let by_name = match components.last().copied()? {
        "id_dsa" | "id_ecdsa" | "id_ed25519" | "id_rsa" | "credentials.json" | ".htpasswd" => {
            Some(Holds::MaybeSecrets)
        }
        "Login Data" => Some(Holds::Credentials),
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

fn in_home(components: &[&str]) -> Option<Holds> {
    match components {
        [".npmrc"] => Some(Holds::Credentials),
        [name] if name.starts_with('.') && name.ends_with("_history") => Some(Holds::MaybeSecrets),
        [".bash_profile" | ".bashrc" | ".gitconfig" | ".profile" | ".zshrc"] => {
            Some(Holds::SystemState)
        }
        _ => None,
    }
}

fn in_system(components: &[&str]) -> Option<Holds> {
    match components {
        ["etc", "ssh", name] if name.ends_with("_key") => Some(Holds::Credentials),
        ["etc", "kubernetes", name] if name.ends_with(".conf") => Some(Holds::Credentials),
        [
            "etc",
            "shadow" | "shadow-" | "gshadow" | "gshadow-" | "krb5.keytab",
        ]
        | ["etc", "ssl", "private", ..]
        | ["etc", "kubernetes", "pki", ..]
        | ["etc", "rancher", "k3s", "k3s.yaml"]
        | ["proc", .., "environ" | "mem" | "kcore"]
        | ["run", "secrets", ..]
        | ["var", "run", "secrets", ..] => Some(Holds::Credentials),
        ["etc", "passwd" | "passwd-" | "sudoers" | "sudoers.d", ..] => Some(Holds::MaybeSecrets),
        ["etc", name, ..] if name.starts_with("cron") => Some(Holds::SystemState),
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
        | ["boot.ini"] => Some(Holds::SystemState),
        [windows, name, ..] if windows.eq_ignore_ascii_case("windows") => {
            let is_known = name.eq_ignore_ascii_case("system32") || *name == "win.ini";
            is_known.then_some(Holds::SystemState)
        }
        _ => None,
    }
}
