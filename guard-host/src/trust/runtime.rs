//! Where each kind of client reads its roots.

use std::{
    collections::HashMap,
    env,
    ffi::{OsStr, OsString},
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use memchr::memmem;
use nix::unistd::Pid;

use super::Distrust;
use crate::{identity::command_line, lookup, process, program::invocation::Code};

const NODE_FILE: &str = "NODE_EXTRA_CA_CERTS";
const DENO_FILE: &str = "DENO_CERT";
const OPENSSL_FILE: &str = "SSL_CERT_FILE";
const OPENSSL_FOLDERS: &str = "SSL_CERT_DIR";
/// A list of `bundled` and `system`.
const CLAUDE_STORES: &str = "CLAUDE_CODE_CERT_STORE";
const VARIABLES: [&str; 5] = [
    NODE_FILE,
    DENO_FILE,
    OPENSSL_FILE,
    OPENSSL_FOLDERS,
    CLAUDE_STORES,
];

/// The argument of the process that makes the connections of Chromium's and Electron's pages.
const CHROMIUM_NETWORK: &str = "--utility-sub-type=network.mojom.NetworkService";
/// Files whose mapping shows a runtime, whatever its program is called. The first that is there counts.
const MAPPED: [(&str, Runtime); 5] = [
    ("/libxul.so", Runtime::OwnStore),
    ("/libjvm.so", Runtime::OwnStore),
    ("/libnode.so", Runtime::Node),
    ("/resources.pak", Runtime::Node),
    ("/libpython3", Runtime::Python),
];
const MAX_MAPS_BYTES: u64 = 4 << 20;

#[derive(Clone, Copy)]
enum Runtime {
    /// Also Bun and Electron. Each has its roots built in.
    Node,
    Deno,
    Python,
    OwnStore,
    /// It is taken to read the system's store, as Claude Code and Codex do.
    Other,
}

/// The file from which a process takes roots, as that process names it.
pub struct RootsFile {
    pub path: PathBuf,
    /// `None` for the system's store.
    pub variable: Option<&'static str>,
}

pub fn store_of(pid: Pid, bundle: &Path) -> Result<RootsFile, Distrust> {
    let program = fs::read_link(format!("/proc/{pid}/exe")).map_err(Distrust::unknown)?;
    let words = command_line::of(pid);
    let variables = process::environment(pid, |name| VARIABLES.contains(&name));
    let variables: HashMap<OsString, OsString> = variables.map_err(Distrust::unknown)?;
    let value = |name: &str| (variables.get(OsStr::new(name))).filter(|value| !value.is_empty());
    let named_by = |name: &'static str| {
        let path = value(name).ok_or_else(|| Distrust::LacksVariable(name.into()))?;
        Ok(RootsFile {
            path: path.into(),
            variable: Some(name),
        })
    };
    let skips_system =
        value(CLAUDE_STORES).is_some_and(|stores| !stores.to_string_lossy().contains("system"));
    let has_other_folders = value(OPENSSL_FOLDERS).is_some_and(|folders| {
        !env::split_paths(folders).any(|folder| bundle.parent() == Some(&folder))
    });
    match runtime_of(pid, &program, &words).map_err(Distrust::unknown)? {
        Runtime::OwnStore => Err(Distrust::OwnStore),
        Runtime::Node => named_by(NODE_FILE),
        Runtime::Deno => named_by(DENO_FILE),
        Runtime::Other if skips_system => named_by(NODE_FILE),
        _ if value(OPENSSL_FILE).is_some() || has_other_folders => named_by(OPENSSL_FILE),
        Runtime::Python if !python_reads_system_store(pid, &program, &words)? => {
            named_by(OPENSSL_FILE)
        }
        Runtime::Python | Runtime::Other => Ok(RootsFile {
            path: bundle.into(),
            variable: None,
        }),
    }
}

fn runtime_of(pid: Pid, program: &Path, words: &[String]) -> io::Result<Runtime> {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    // A version, an ending or ` (deleted)` may follow.
    let stem = name.split(|character: char| !character.is_ascii_alphabetic());
    match stem.into_iter().next().unwrap_or_default() {
        "node" | "nodejs" | "bun" => return Ok(Runtime::Node),
        "deno" => return Ok(Runtime::Deno),
        "python" | "pypy" => return Ok(Runtime::Python),
        _ if words.iter().any(|word| word.contains(CHROMIUM_NETWORK)) => {
            return Ok(Runtime::OwnStore);
        }
        _ => {}
    }
    let mut maps = Vec::new();
    (File::open(format!("/proc/{pid}/maps"))?.take(MAX_MAPS_BYTES)).read_to_end(&mut maps)?;
    let mut mapped = MAPPED.into_iter();
    let found = mapped.find(|(file, _)| memmem::find(&maps, file.as_bytes()).is_some());
    Ok(found.map_or(Runtime::Other, |(_, runtime)| runtime))
}

/// The MCP SDK does from version 2, where version 1 has certifi's roots. An interpreter that is not
/// the distribution's, such as conda's, may have another idea of the system's store.
fn python_reads_system_store(pid: Pid, program: &Path, words: &[String]) -> Result<bool, Distrust> {
    let Some(interpreter) = words.first().filter(|_| program.starts_with("/usr")) else {
        return Ok(false);
    };
    let code = Code::PythonModule {
        interpreter: interpreter.clone(),
        module: "mcp".into(),
    };
    let sdk = lookup::package(pid, &code).map_err(Distrust::unknown)?;
    let version = sdk.and_then(|sdk| sdk.package.version);
    let major = version.and_then(|version| version.split('.').next()?.parse::<u32>().ok());
    Ok(major >= Some(2))
}
