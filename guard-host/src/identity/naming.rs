//! The name that a policy gives a process.

use std::collections::BTreeMap;

use guard_engine::{Launch, Mode, ProcessPolicy, Selector, ServerPolicy};

use super::Identity;
use crate::program::Package;

/// What a policy calls a process, and how closely an entry matched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Naming {
    pub name: String,
    /// An entry of the policy matched.
    pub in_policy: bool,
    /// The entry matched what the process runs, not just something that it mentions.
    pub is_program: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    /// A pattern matches the command line, as `*server*` does `grep server`.
    Mention,
    Program,
}

impl Identity {
    /// Of each layer, the entry that fits best; among equals one that denies the launch, then the
    /// one for its URL, then the first.
    pub fn name_under(&self, policy: &ProcessPolicy) -> Naming {
        let url = policy.url_patterns().next().and_then(|_| self.url());
        let by_url = url.map(|url| policy.entries_for_url(&url, &self.user, &self.groups));
        let mut best = BTreeMap::new();
        for server in by_url.unwrap_or_default() {
            let rank = (Fit::Program, self.is_denied(policy, server.name()));
            best.insert(server.layer(), (rank, server));
        }
        for server in policy.servers() {
            let denies = self.is_denied(policy, server.name());
            let Some(rank) = self.fit(server, denies).map(|fit| (fit, denies)) else {
                continue;
            };
            let leader = best.entry(server.layer()).or_insert((rank, server));
            // A denial that is only observed must not take a process from an entry that is enforced.
            let mode_of = |server: &ServerPolicy| self.mode_as(policy, server.name());
            if rank.0 > leader.0.0 || (rank > leader.0 && mode_of(server) >= mode_of(leader.1)) {
                *leader = (rank, server);
            }
        }
        let matches: Vec<_> = best.values().map(|(_, server)| *server).collect();
        Naming {
            name: policy.name_for(self.unlisted_name(), &matches),
            in_policy: !best.is_empty(),
            is_program: best.values().any(|((fit, _), _)| *fit == Fit::Program),
        }
    }

    /// The mode for this process's user, under the name that the policy gives it.
    pub fn mode_under(&self, policy: &ProcessPolicy) -> Mode {
        self.mode_as(policy, &self.name_under(policy).name)
    }

    /// The same under a name that is known already.
    pub fn mode_as(&self, policy: &ProcessPolicy, server: &str) -> Mode {
        policy.mode_for(server, &self.user, &self.groups)
    }

    /// Whether `launch: deny` applies to this process's user and that server, in either mode.
    pub fn is_denied(&self, policy: &ProcessPolicy, server: &str) -> bool {
        policy.launch(server, &self.user, &self.groups) == Launch::Deny
    }

    /// Why the package look-up failed, if an entry of the policy might have matched had it worked.
    pub fn lookup_failure_under(&self, policy: &ProcessPolicy) -> Option<&str> {
        let failure = self.lookup_failure.as_deref()?;
        let might_match = |server: &ServerPolicy| match (server.selector(), &self.package) {
            // An entry with no `match` goes by the package's name, too.
            (None, package) => package.is_none() && self.program != server.name(),
            (Some(selector), _) if selector.package.is_none() => false,
            (Some(it), _) if it.command.is_some() && self.command_fit(it).is_none() => false,
            (Some(_), None) => true,
            // A launcher above it has named the package, but perhaps no version.
            (Some(selector), Some(Package { name, version })) => {
                selector.matches_package(name)
                    && selector.matches_version(version.as_deref()).is_none()
            }
        };
        policy.servers().any(might_match).then_some(failure)
    }

    fn fit(&self, server: &ServerPolicy, denies: bool) -> Option<Fit> {
        let Some(selector) = server.selector() else {
            let package = self.package.as_ref().map(|package| package.name.as_str());
            let is_called = self.program == server.name() || package == Some(server.name());
            return is_called.then_some(Fit::Program);
        };
        if self.remote.is_some() {
            return None;
        }
        let by_package = match &selector.package {
            Some(_) => Some(
                self.package_fits(selector, denies)
                    .then_some(Fit::Program)?,
            ),
            None => None,
        };
        let by_command = match &selector.command {
            Some(_) => Some(self.command_fit(selector)?),
            None => None,
        };
        by_package.max(by_command)
    }

    fn package_fits(&self, selector: &Selector, denies: bool) -> bool {
        let Some(package) = &self.package else {
            return false;
        };
        // A launcher is not judged before it has picked a version. A server that hides its own is.
        let if_unknown = denies && !self.is_launcher;
        selector.matches_package(&package.name)
            && selector
                .matches_version(package.version.as_deref())
                .unwrap_or(if_unknown)
    }

    fn command_fit(&self, selector: &Selector) -> Option<Fit> {
        if !selector.matches_command(&self.words.join(" ")) {
            let launched = self
                .launchers
                .iter()
                .any(|command| selector.matches_command(command));
            return launched.then_some(Fit::Mention);
        }
        let arguments_only = self.words.iter().enumerate().map(|(index, word)| {
            if self.program_words.contains(&index) {
                "\u{1}"
            } else {
                word
            }
        });
        let mention = selector.matches_command(&arguments_only.collect::<Vec<_>>().join(" "));
        Some(if mention { Fit::Mention } else { Fit::Program })
    }
}

#[cfg(test)]
#[expect(
    clippy::disallowed_methods,
    reason = "tests compile their own policies"
)]
mod tests {
    use guard_engine::{Layer, Policy};
    use nix::unistd::Pid;

    use super::*;
    use crate::program::invocation::Invocation;

    const POLICY: &str = "
version: 1
servers:
  files: {match: {command: '*server-filesystem*'}}
  time: {match: {package: mcp-server-time}}
  old-time: {match: {package: mcp-server-time, version: '<2026.5'}, launch: deny}
  notes: {}
";

    fn name(command: &str, installed: Option<(&str, Option<&str>)>) -> (String, bool) {
        name_in(&[POLICY], command, installed)
    }

    fn name_in(
        layers: &[&str],
        command: &str,
        installed: Option<(&str, Option<&str>)>,
    ) -> (String, bool) {
        let layers: Vec<_> = layers
            .iter()
            .map(|text| Layer::new("test", text.as_bytes()))
            .collect();
        let words: Vec<String> = command.split(' ').map(Into::into).collect();
        let Invocation {
            program,
            program_words,
            package,
            is_launcher,
            ..
        } = Invocation::parse(&words);
        let installed = installed.map(|(name, version)| Package {
            name: name.into(),
            version: version.map(Into::into),
        });
        let bare = Identity::bare(Pid::this(), 0, &program);
        let identity = Identity {
            words,
            program_words,
            is_launcher,
            package: package.or(installed),
            ..bare
        };
        let naming = identity.name_under(&Policy::stack(&layers[0], &layers[1..]).unwrap());
        (naming.name, naming.is_program)
    }

    #[test]
    fn a_mention_is_not_the_program() {
        assert_eq!(
            name("node /x/server-filesystem/index.js", None),
            ("files".into(), true)
        );
        assert_eq!(
            name("npx -y server-filesystem", None),
            ("files".into(), true)
        );
        for command in [
            "grep server-filesystem",
            "sh -c server-filesystem",
            "npm install server-filesystem",
        ] {
            assert_eq!(name(command, None), ("files".into(), false), "{command}");
        }
    }

    #[test]
    fn a_denied_range_wins_unless_the_version_is_outside_it_or_still_to_be_picked() {
        let installed = |version| name("python -m x", Some(("mcp_server_time", version))).0;
        assert_eq!(installed(Some("2026.1.2")), "old-time");
        assert_eq!(installed(Some("2026.10.19")), "time");
        assert_eq!(installed(None), "old-time");
        assert_eq!(name("uvx mcp-server-time", None).0, "time");
        assert_eq!(name("uvx mcp-server-time==2025.9.25", None).0, "old-time");
    }

    #[test]
    fn an_observed_denial_does_not_outrank_an_enforced_entry() {
        let first = "{version: 1, servers: {files: {match: {command: '/opt/*'}}, \
                     trial: {match: {command: '/opt/*'}, mode: observe}}}";
        let later = "{version: 1, servers: {trial: {launch: deny}}}";
        assert_eq!(name_in(&[first, later], "/opt/a", None).0, "files");
    }

    #[test]
    fn a_later_layer_adds_to_a_name_but_never_takes_one_away() {
        let base = format!("{POLICY}exceptions: [{{server: trusted}}]");
        for (entry, command, expected) in [
            (
                "mine: {match: {command: 'node *'}}",
                "node /x/server-filesystem/i.js",
                "files + mine",
            ),
            ("mine: {match: {command: '/opt/*'}}", "/opt/other", "mine"),
            (
                "files: {match: {command: '*server-filesystem*'}}",
                "npx server-filesystem",
                "files",
            ),
            (
                "files: {match: {command: '/opt/*'}}",
                "/opt/other",
                "files (layer 2)",
            ),
            (
                "trusted: {match: {command: '/opt/*'}}",
                "/opt/other",
                "other + trusted",
            ),
        ] {
            let later = format!("{{version: 1, servers: {{{entry}}}}}");
            assert_eq!(name_in(&[&base, &later], command, None).0, expected);
        }
    }

    #[test]
    fn a_failed_look_up_counts_only_if_an_entry_needs_its_answer() {
        for (entry, requested, counts) in [
            ("{match: {package: notes}}", false, true),
            ("{}", false, true),
            ("{match: {command: '*'}}", false, false),
            ("{match: {package: notes, command: 'other'}}", false, false),
            ("{match: {package: notes}}", true, false),
            ("{match: {package: notes, version: '<2'}}", true, true),
        ] {
            let text = format!("{{version: 1, servers: {{notes: {entry}}}}}");
            let policy = Policy::parse("test", text.as_bytes()).unwrap();
            let (name, version) = ("notes".into(), None);
            let mut identity = Identity::bare(Pid::this(), 0, "index");
            identity.package = requested.then_some(Package { name, version });
            assert_eq!(identity.lookup_failure_under(&policy), None);
            identity.lookup_failure = Some("slow".into());
            assert_eq!(
                identity.lookup_failure_under(&policy).is_some(),
                counts,
                "{entry}"
            );
        }
    }

    #[test]
    fn a_bridge_goes_by_its_url_unless_the_bridge_itself_is_denied() {
        let policy = "
version: 1
servers:
  bridge: {match: {package: mcp-remote}}
  unsafe-bridge: {match: {package: mcp-remote, version: '<0.1.16'}, launch: deny}
  tracker: {match: {url: 'https://a.example/*'}}
";
        for (command, expected) in [
            ("npx mcp-remote@0.2.0 https://a.example/mcp", "tracker"),
            ("npx mcp-remote@0.2.0 https://b.example/mcp", "bridge"),
            (
                "npx mcp-remote@0.1.0 https://a.example/mcp",
                "unsafe-bridge",
            ),
            ("curl https://a.example/mcp", "curl"),
        ] {
            assert_eq!(name_in(&[policy], command, None).0, expected);
        }
    }

    #[test]
    fn a_name_alone_fits_only_an_entry_with_no_match() {
        assert_eq!(name("/opt/notes", None), ("notes".into(), true));
        assert_eq!(
            name("/opt/files", None),
            ("files (unmatched)".into(), false)
        );
    }
}
