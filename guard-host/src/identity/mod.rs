//! Who a server is, from the kernel and procfs. Nothing here comes from its messages.

mod client;
pub(crate) mod command_line;
mod container;
pub mod groups;
pub mod mask;
mod naming;
mod pod;
mod remote;
pub mod subordinate;

pub use client::Client;
use guard_engine::RemoteUrl;
pub use naming::Naming;
use nix::unistd::{Pid, Uid, User};
pub use pod::Pod;
use procfs::process::Process;
pub use remote::shown_url;
use serde::{Deserialize, Serialize};

use crate::{
    confine::status as confine_status,
    lookup, process,
    program::{
        Package, WorkingFolder, invocation,
        invocation::{Code, Invocation},
        package_files,
        package_files::Installed,
    },
};

/// Who a process is: its user, program, package and client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub pid: i32,
    pub uid: u32,
    pub user: String,
    pub groups: Vec<String>,
    /// The script, module or binary, without its folder.
    pub program: String,
    pub package: Option<Package>,
    /// Why it is not known which installed package it runs, if any.
    #[serde(default)]
    pub lookup_failure: Option<String>,
    /// Its package's own metadata names an official MCP SDK or FastMCP. So does that of a client.
    #[serde(default)]
    pub depends_on_mcp_sdk: bool,
    pub container: Option<String>,
    #[serde(default)]
    pub pod: Option<Pod>,
    /// As it was when the process was examined.
    #[serde(default)]
    pub working_folder: Option<String>,
    pub client: Option<Client>,
    /// It starts the server, and does not itself read the client's messages.
    pub is_launcher: bool,
    /// It is `docker run` or the like.
    pub runs_container: bool,
    /// It runs with other ids than those of the user who started it.
    pub is_setuid: bool,
    /// It runs under the policy's Landlock rulesets.
    pub files_confined: bool,
    /// Why it does not, though the policy has some for it.
    pub unconfined: Option<String>,
    /// It is no process, but the server at this URL. See [`Self::of_remote`].
    #[serde(default)]
    pub remote: Option<RemoteUrl>,
    /// May hold tokens: see [`Self::masked_command`].
    words: Vec<String>,
    /// Which words say what runs, as opposed to what it is given.
    program_words: Vec<usize>,
    /// The command lines of the launchers above it.
    launchers: Vec<String>,
}

impl Identity {
    /// `launchers` are the ancestors that share the process's streams, nearest first.
    pub fn of(pid: Pid, launchers: &[Pid], client: Option<Client>) -> procfs::ProcResult<Self> {
        let process = Process::new(pid.as_raw())?;
        let status = process::status_of(&process)?;
        let words = command_line::of(pid);
        let invocation = Invocation::parse(&words);
        let launchers: Vec<_> = launchers
            .iter()
            .map(|launcher| command_line::of(*launcher))
            .collect();
        let requested = || {
            launchers
                .iter()
                .find_map(|words| Invocation::parse(words).package)
        };
        let installed = Self::code_to_look_up(&invocation).map(|code| lookup::package(pid, code));
        let held = [&status.groups[..], &[status.rgid]].concat();
        let program = Some(invocation.program.as_str()).filter(|name| !name.is_empty());
        let cgroups = process.cgroups().map(|it| it.0).unwrap_or_default();
        let identity = Self {
            package: invocation.package.clone().or_else(requested),
            container: container::of(&cgroups),
            pod: Pod::of(&cgroups),
            working_folder: process.cwd().ok().map(|path| path.display().to_string()),
            client,
            is_launcher: invocation.is_launcher,
            runs_container: invocation.runs_container,
            is_setuid: status.ruid != status.euid || status.rgid != status.egid,
            files_confined: confine_status::confined_as(pid).is_some(),
            unconfined: confine_status::why_unconfined(pid),
            program_words: invocation.program_words.clone(),
            launchers: launchers.iter().map(|words| words.join(" ")).collect(),
            words,
            ..Self::holding(pid, status.ruid, &held, program.unwrap_or(&status.name))
        };
        Ok(identity.with_installed(installed))
    }

    /// A launcher's package is the one that it has been asked for, and not its own.
    fn code_to_look_up(invocation: &Invocation) -> Option<&Code> {
        (invocation.code.as_ref()).filter(|_| invocation.package.is_none())
    }

    fn with_installed(mut self, found: Option<anyhow::Result<Option<Installed>>>) -> Self {
        match found.unwrap_or(Ok(None)) {
            Ok(Some(installed)) => {
                self.package = Some(installed.package);
                self.depends_on_mcp_sdk = installed.depends_on_mcp_sdk;
            }
            Ok(None) => {}
            Err(error) => self.lookup_failure = Some(format!("{error:#}")),
        }
        self
    }

    /// For a process that cannot be examined, or need not be.
    pub fn bare(pid: Pid, uid: u32, program: &str) -> Self {
        Self::holding(pid, uid, &[], program)
    }

    fn holding(pid: Pid, uid: u32, group_ids: &[u32], program: &str) -> Self {
        let account = User::from_uid(Uid::from_raw(uid)).ok().flatten();
        Self {
            groups: groups::names(account.as_ref(), group_ids),
            user: account.map_or_else(|| uid.to_string(), |account| account.name),
            ..Self::unexamined(pid, uid, program)
        }
    }

    /// Like [`Self::bare`], for a thread that must not wait for the account database.
    pub fn unexamined(pid: Pid, uid: u32, program: &str) -> Self {
        Self {
            pid: pid.as_raw(),
            uid,
            groups: Vec::new(),
            user: uid.to_string(),
            program: program.into(),
            package: None,
            lookup_failure: None,
            depends_on_mcp_sdk: false,
            container: None,
            pod: None,
            working_folder: None,
            client: None,
            is_launcher: false,
            runs_container: false,
            is_setuid: false,
            files_confined: false,
            unconfined: None,
            remote: None,
            words: vec![program.into()],
            program_words: vec![0],
            launchers: Vec::new(),
        }
    }

    /// A listening server, as the session of one of its callers has it.
    pub fn called_by(self, uid: u32, client: Client) -> Self {
        let status = client
            .uid
            .and_then(|_| process::status(Pid::from_raw(client.pid)).ok());
        let held = status
            .filter(|it| it.euid == uid)
            .map(|it| [it.groups, vec![it.rgid]].concat());
        let caller = Self::holding(
            Pid::from_raw(client.pid),
            uid,
            &held.unwrap_or_default(),
            "",
        );
        Self {
            uid,
            user: caller.user,
            groups: caller.groups,
            client: Some(client),
            ..self
        }
    }

    /// For a server that `wrap` has started.
    pub fn wrapped(pid: Pid, command: &[std::ffi::OsString]) -> Self {
        let words: Vec<String> = command
            .iter()
            .map(|word| word.to_string_lossy().into())
            .collect();
        let invocation = Invocation::parse(&words);
        let search =
            |code| package_files::search(code, &Default::default(), WorkingFolder::Entered);
        let installed = Self::code_to_look_up(&invocation).map(|code| Ok(search(code)?));
        let bare = Self::holding(
            pid,
            nix::unistd::getuid().as_raw(),
            &groups::own(),
            &invocation.program,
        );
        let client = Some(Client::of(nix::unistd::getppid()));
        let identity = Self {
            package: invocation.package,
            working_folder: (std::fs::read_link(format!("/proc/{pid}/cwd")).ok())
                .map(|path| path.display().to_string()),
            client,
            files_confined: confine_status::confined_as(pid).is_some(),
            unconfined: confine_status::why_unconfined(pid),
            program_words: invocation.program_words,
            words,
            ..bare
        };
        identity.with_installed(installed)
    }

    /// The same for two processes whose tools should be defined alike.
    ///
    /// Where a package is installed does not count, and nor does a token, which may be rotated.
    pub fn instance(&self) -> guard_engine::Digest {
        self.instance_at(self.version().unwrap_or_default())
    }

    /// The same for all versions of its package. `None` if it has no version.
    pub fn versionless_instance(&self) -> Option<guard_engine::Digest> {
        self.version().map(|_| self.instance_at(""))
    }

    fn version(&self) -> Option<&str> {
        self.package.as_ref()?.version.as_deref()
    }

    fn instance_at(&self, version: &str) -> guard_engine::Digest {
        let after_program = self.program_words.iter().max().map_or(0, |last| last + 1);
        let (program, arguments) = self.words.split_at(after_program.min(self.words.len()));
        let code = match &self.package {
            Some(Package { name, .. }) => format!("{name}@{version}"),
            None => program.last().cloned().unwrap_or_default(),
        };
        guard_engine::Digest::of(format!("{code}\0{}", mask::mask(arguments)))
    }

    /// What it is called if no entry of the policy matches it.
    pub fn unlisted_name(&self) -> &str {
        (self.package.as_ref()).map_or(&self.program, |package| &package.name)
    }

    /// They may hold tokens, so they are not for showing.
    pub fn words(&self) -> &[String] {
        &self.words
    }

    /// Like `runs_container`, but also for a server of `wrap` or `gateway`.
    pub fn starts_container(&self) -> bool {
        Invocation::parse(&self.words).runs_container
    }

    /// Whether npx, uvx or the like has started it, on its own streams.
    pub fn is_under_package_launcher(&self) -> bool {
        self.launchers.iter().any(|command| {
            let words: Vec<_> = command.split(' ').map(String::from).collect();
            let launcher = Invocation::parse(&words);
            launcher.is_launcher && launcher.package.is_some()
        })
    }

    /// Whether it is a package launcher, or the `sh -c` or `env` by which one starts the server.
    pub fn only_passes_on(&self) -> bool {
        let is_shell = (self.words.first()).is_some_and(|it| invocation::is_shell(it));
        let is_step = self.program == "env" || (is_shell && self.program_words.len() == 1);
        (self.is_launcher && !is_shell && !self.runs_container)
            || (is_step && self.is_under_package_launcher())
    }

    /// Whether it may be copying its client's messages to `server`: as that one's client, or into a
    /// container.
    pub fn may_feed(&self, server: &Self) -> bool {
        // A remote server has its client's pid.
        let is_its_client = |client: &Client| client.pid == self.pid && self.remote.is_none();
        server.client.as_ref().is_some_and(is_its_client)
            || (self.runs_container && server.container.is_some())
    }

    pub fn masked_command(&self) -> String {
        mask::mask(&self.words)
    }

    /// Whether its name alone suggests an MCP server.
    pub fn sounds_like_a_server(&self) -> bool {
        let package = self.package.as_ref().map_or("", |package| &package.name);
        let words = [package, &self.program]
            .into_iter()
            .flat_map(|name| name.split(['-', '_', '/', '@', '.']));
        words
            .map(str::to_lowercase)
            .any(|word| word == "mcp" || word == "modelcontextprotocol")
    }
}

pub fn is_shell(pid: Pid) -> bool {
    command_line::of(pid)
        .first()
        .is_some_and(|program| invocation::is_shell(program))
}
