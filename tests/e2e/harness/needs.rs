//! What a test may need of the machine, and what happens when it is not there.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, io, thread};

use super::cgroup;

#[derive(Clone, Copy)]
pub enum Need {
    /// Root, BTF and cgroup2, on a CPU where the splice works.
    Kernel,
    NodeSdk,
    PythonSdk,
    /// `mcp-server-git` and `mcp-server-fetch` in `servers/bin`, and git.
    PythonServers,
    MemoryServer,
    /// Official examples of the Apps extension.
    AppServers,
    /// pnpm, Bun, uv and pipx.
    Launchers,
    AiClients,
    Conformance,
    /// `ip` and `unshare`, for a network with only loopback.
    Offline,
    Fuse,
    Podman,
    /// zsh, fish and jq.
    Shells,
    Strace,
    /// `openssl` and Debian's `update-ca-certificates`.
    TrustTools,
    Prometheus,
    /// OpenTelemetry's protobuf definitions, for `otlp/bin/python`.
    Otlp,
    GrafanaSchema,
    /// A memory controller that reaches the cgroups which the tests make.
    MemoryCap,
}

impl Need {
    /// If not, fails under `CI=true` and otherwise announces the skip.
    pub fn is_met(self) -> bool {
        let Some(missing) = self.missing() else {
            return true;
        };
        let in_ci = env::var_os("CI").is_some_and(|value| value == "true");
        assert!(!in_ci, "this test needs {missing}, and CI skips nothing");
        let thread = thread::current();
        let test = thread.name().unwrap_or("a test");
        let notice = format!("SKIPPED {test}: it needs {missing} (try `cargo xtask test`)\n");
        // libtest would swallow `eprintln!`.
        io::stderr().write_all(notice.as_bytes()).unwrap();
        false
    }

    fn missing(self) -> Option<&'static str> {
        let is_installed = |name| installed(name).join("installed").exists();
        match self {
            Self::Kernel if !cfg!(any(target_arch = "x86_64", target_arch = "aarch64")) => {
                Some("an x86-64 or arm64 machine")
            }
            Self::Kernel if !is_root() => Some("root"),
            Self::Kernel if !Path::new("/sys/kernel/btf/vmlinux").exists() => Some("kernel BTF"),
            Self::Kernel if cgroup::mount_point().is_none() => Some("a cgroup2 mount"),
            Self::NodeSdk if !is_installed("node") => Some("the TypeScript SDK"),
            Self::PythonSdk if !is_installed("python") => Some("the Python SDK"),
            Self::PythonServers if !is_installed("servers") || !is_on_path("git") => {
                Some("the git and fetch servers, and git")
            }
            Self::MemoryServer if !is_installed("memory") => Some("the memory server"),
            Self::AppServers if !is_installed("apps") => Some("the Apps example servers"),
            Self::Launchers if !is_installed("node") || !is_installed("launchers") => {
                Some("the package launchers")
            }
            Self::Conformance if !is_installed("conformance") => Some("the conformance suite"),
            Self::AiClients if !is_installed("clients") => Some("`cargo xtask test-clients`"),
            Self::Offline if !["ip", "unshare"].into_iter().all(is_on_path) => Some("iproute2"),
            Self::Fuse if !Path::new("/dev/fuse").exists() => Some("FUSE"),
            Self::Podman if !["podman", "runc"].into_iter().all(is_on_path) => {
                Some("podman and runc")
            }
            Self::Shells if !["zsh", "fish", "jq"].into_iter().all(is_on_path) => {
                Some("zsh, fish and jq")
            }
            Self::Strace if !is_on_path("strace") => Some("strace"),
            Self::TrustTools if !Path::new("/usr/sbin/update-ca-certificates").exists() => {
                Some("Debian's ca-certificates")
            }
            Self::Prometheus if !is_installed("prometheus") => Some("Prometheus"),
            Self::Otlp if !is_installed("otlp") => Some("OpenTelemetry's definitions"),
            Self::GrafanaSchema if !is_installed("grafana") => Some("Grafana's schema"),
            Self::MemoryCap if !can_cap_memory() => Some("the memory controller"),
            _ => None,
        }
    }
}

fn can_cap_memory() -> bool {
    legacy_memory_cgroup().is_some() || cgroup::Cgroup::new().path().join("memory.max").exists()
}

/// The tests' own memory cgroup, if that controller is of version 1.
pub fn legacy_memory_cgroup() -> Option<PathBuf> {
    let memberships = std::fs::read_to_string("/proc/self/cgroup").unwrap();
    let (_, own) = (memberships.lines()).find_map(|line| line.split_once(":memory:/"))?;
    Some(Path::new("/sys/fs/cgroup/memory").join(own)).filter(|path| path.exists())
}

fn is_on_path(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).exists())
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Whether `cargo xtask test-vm` booted this kernel. No variable or file can claim that.
pub fn is_test_guest() -> bool {
    let words = procfs::cmdline().unwrap();
    words
        .iter()
        .any(|word| word.trim() == "guard_agent_test_guest")
}

/// A path in the checkout.
pub fn checkout(path: &str) -> PathBuf {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    package.parent().unwrap().join(path)
}

/// A path among the packages that `cargo xtask test` installs.
pub fn installed(path: &str) -> PathBuf {
    checkout("target/fixtures").join(path)
}
