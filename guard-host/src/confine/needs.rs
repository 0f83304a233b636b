//! What one server needs in order to start: its interpreter, its own code and its dependencies.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use guard_engine::FileGrant;

use super::{Plan, READ, WRITE, breadth::Limits, git};
use crate::{
    program::{
        invocation::{Code, Invocation, is_shell},
        package_files::{children, read_start, site_folders},
    },
    sys::landlock::READ_DIR,
};

const MAX_PATHS: usize = 8192;
/// Through `env` and `#!` lines.
const MAX_HOPS: usize = 6;
const MAX_TEXT_BYTES: u64 = 4096;
const CODE_ENDINGS: [&str; 8] = ["js", "mjs", "cjs", "ts", "node", "py", "pyc", "so"];
const CODE_VARIABLES: [&str; 2] = ["PYTHONPATH", "NODE_PATH"];
const FILE_VARIABLES: &str =
    "LD_LIBRARY_PATH SSL_CERT_FILE SSL_CERT_DIR NODE_EXTRA_CA_CERTS REQUESTS_CA_BUNDLE";
const OTHER_VARIABLES: &str = "HOME PATH TMPDIR UV_PYTHON UV_CACHE_DIR npm_config_cache";

pub fn reads_variable(name: &str) -> bool {
    let mut names = FILE_VARIABLES.split(' ').chain(OTHER_VARIABLES.split(' '));
    CODE_VARIABLES.contains(&name) || git::VARIABLES.contains(&name) || names.any(|it| it == name)
}

/// What a server gets without the policy's listing it.
pub struct Needed {
    pub paths: Vec<(PathBuf, u64)>,
    /// What it would get but for the reason given.
    pub withheld: Vec<(PathBuf, &'static str)>,
    /// It is mcp-server-fetch, and its HTML reader would run `npm install` in its own package.
    pub would_install: bool,
}

pub fn of(plan: &Plan, writable: &[PathBuf]) -> Needed {
    let mut needs = Needs {
        plan,
        limits: Limits::of(plan, writable),
        found: BTreeMap::new(),
        visited: BTreeSet::new(),
    };
    plan.executable.iter().for_each(|it| needs.program(it));
    let invocation = needs.command(plan.words.clone());
    let entries = |name| plan.variable(name).into_iter().flat_map(|it| it.split(':'));
    (FILE_VARIABLES.split(' ').flat_map(entries)).for_each(|it| needs.read(it));
    (CODE_VARIABLES.into_iter().flat_map(entries)).for_each(|it| needs.contents(it.as_ref()));
    // To make a file, server-filesystem lists each folder from its root down.
    let arguments = plan.words.iter().skip(1);
    for root in arguments.filter_map(|it| fs::canonicalize(plan.expand(it).ok()?).ok()) {
        if writable.iter().any(|it| it.starts_with(&root)) {
            needs.add(&root, READ_DIR);
        }
    }
    // A program that finds Node on its PATH does not expect to be refused it.
    (needs.on_path("node").iter()).for_each(|node| needs.interpreter(node));
    let has_paths = |grant: &FileGrant| !grant.read.is_empty() || !grant.write.is_empty();
    // With no path of its own it has no repository either.
    let may_use_git = plan.grants.iter().all(has_paths);
    let withheld = if may_use_git { needs.git() } else { Vec::new() };
    let has_reader = |site: &PathBuf| site.join("readabilipy/javascript/node_modules").exists();
    Needed {
        would_install: is_fetch_server(&invocation) && !needs.visited.iter().any(has_reader),
        paths: needs.found.into_iter().collect(),
        withheld,
    }
}

fn is_fetch_server(invocation: &Invocation) -> bool {
    const NAME: &str = "mcp-server-fetch";
    match &invocation.code {
        Some(Code::PythonScript(script)) => Path::new(script).ends_with(NAME),
        Some(Code::PythonModule { module, .. }) => module.replace('_', "-") == NAME,
        Some(Code::NodeScript(_)) => false,
        None => {
            let is_named = (invocation.package.iter()).any(|package| package.name == NAME);
            is_named && invocation.program.starts_with("uv")
        }
    }
}

struct Needs<'a> {
    plan: &'a Plan,
    limits: Limits,
    found: BTreeMap<PathBuf, u64>,
    visited: BTreeSet<PathBuf>,
}

impl Needs<'_> {
    fn add(&mut self, path: &Path, rights: u64) {
        if self.found.len() < MAX_PATHS
            && let Some(real) = self.limits.narrow(path)
        {
            *self.found.entry(real).or_default() |= rights;
        }
    }

    fn read(&mut self, path: impl AsRef<Path>) {
        self.add(path.as_ref(), READ);
    }

    fn is_new(&mut self, path: &Path) -> bool {
        self.visited.len() < MAX_PATHS && self.visited.insert(path.into())
    }

    fn on_path(&self, program: &str) -> Option<PathBuf> {
        if program.contains('/') {
            return std::path::absolute(program).ok();
        }
        let folders = self.plan.variable("PATH").unwrap_or("/usr/bin:/bin");
        let mut candidates = folders.split(':').map(|it| Path::new(it).join(program));
        std::path::absolute(candidates.find(|it| it.is_file())?).ok()
    }

    /// Returns what the words come to run.
    fn command(&mut self, mut words: Vec<String>) -> Invocation {
        for _ in 0..MAX_HOPS {
            let Some(program) = words.first().and_then(|it| self.on_path(it)) else {
                break;
            };
            self.program(&program);
            let rest = words.iter().skip(1).cloned();
            let start = read_start(&program, MAX_TEXT_BYTES).unwrap_or_default();
            words = if program.ends_with("env") {
                rest.skip_while(|it| it.starts_with('-') || it.contains('='))
                    .collect()
            } else if let Some(line) = start.strip_prefix("#!").and_then(|it| it.lines().next()) {
                let script = program.to_string_lossy();
                let interpreter = line.split_whitespace().chain([&*script]);
                interpreter.map(String::from).chain(rest).collect()
            } else {
                break;
            };
        }
        let invocation = Invocation::parse(&words);
        match &invocation.code {
            Some(Code::NodeScript(script) | Code::PythonScript(script)) => self.script(script),
            Some(Code::PythonModule { module, .. }) => {
                let top = Path::new(module.split('.').next().unwrap_or(module));
                if top.is_dir() || top.with_extension("py").is_file() {
                    self.contents(top);
                    self.code_in(".".as_ref());
                }
            }
            None if words.first().is_some_and(|it| is_shell(it)) => {
                let script = invocation.program_words.get(1);
                (script.and_then(|at| words.get(*at)).iter()).for_each(|it| self.script(it));
                self.usual_interpreters();
            }
            None if invocation.is_launcher => self.launcher(&invocation.program),
            None => {}
        }
        invocation
    }

    /// Git and its settings. Returns those that are withheld.
    fn git(&mut self) -> Vec<(PathBuf, &'static str)> {
        let program = self
            .on_path("git")
            .and_then(|path| self.limits.narrow(&path));
        let bin = (program.as_deref().and_then(Path::parent)).filter(|bin| bin.ends_with("bin"));
        let prefix = bin.and_then(Path::parent);
        let parts = ["bin/git", "lib", "libexec/git-core", "share/git-core"];
        if let Some(prefix) = prefix {
            parts.iter().for_each(|part| self.read(prefix.join(part)));
        }
        let settings = git::settings(self.plan, &self.limits, prefix);
        settings.harmless.iter().for_each(|file| self.read(file));
        settings.withheld
    }

    /// For a program that is yet to choose what it runs.
    fn usual_interpreters(&mut self) {
        let names = ["node", "python3", "python"].into_iter();
        for name in names.chain(self.plan.variable("UV_PYTHON")) {
            self.on_path(name)
                .iter()
                .for_each(|it| self.interpreter(it));
        }
    }

    /// The server may have made this link, so it counts only if it does lead to one.
    fn interpreter(&mut self, path: &Path) {
        let real = fs::canonicalize(path).unwrap_or_default();
        let name = real.file_name().unwrap_or_default().to_string_lossy();
        if ["node", "python", "pypy"]
            .iter()
            .any(|it| name.starts_with(it))
        {
            self.program(path);
        }
    }

    /// Only `wrap` and `gateway` confine a launcher: they cannot wait for the server's own exec.
    fn launcher(&mut self, name: &str) {
        self.usual_interpreters();
        if name == "pipx" {
            // It has no use for npm's settings, which may hold a token.
            return;
        }
        let (variable, caches, settings): (_, &[_], &[_]) = if name.starts_with("uv") {
            let uv = ["uv", "uvx"].map(|it| self.on_path(it));
            let beside = self.found.keys().filter(|it| it.ends_with("uvx"));
            let beside: Vec<_> = beside.map(|it| it.with_file_name("uv")).collect();
            (uv.into_iter().flatten().chain(beside)).for_each(|it| self.read(it));
            let caches = &["~/.cache/uv", "~/.local/share/uv/tools"];
            let settings = &["~/.local/share/uv/python", "~/.config/uv", "/etc/uv"];
            ("UV_CACHE_DIR", caches, settings)
        } else {
            ("npm_config_cache", &["~/.npm"], &["~/.npmrc", "/etc/npmrc"])
        };
        let plan = self.plan;
        let caches = caches.iter().copied().chain(plan.variable(variable));
        for cache in caches.filter_map(|it| plan.expand(it).ok()) {
            // A rule needs its folder to exist, and the launcher could not make it.
            let _ = fs::create_dir_all(&cache);
            self.add(&cache, WRITE);
        }
        let settings = settings.iter().filter_map(|it| plan.expand(it).ok());
        self.found.extend(settings.map(|it| (it, READ)));
    }

    /// An executable, and the installation or virtual environment in whose `bin` it lies.
    fn program(&mut self, path: &Path) {
        let Ok(real) = fs::canonicalize(path) else {
            return;
        };
        if !real.is_file() || !self.is_new(path) {
            return;
        }
        self.read(&real);
        if real.iter().any(|it| it == "node_modules") {
            self.dependencies(&real);
        }
        let name = real.file_name().unwrap_or_default().to_string_lossy();
        let is_python = name.starts_with("python") || name.starts_with("pypy");
        for path in [path, &real] {
            let bin = path.parent().filter(|it| it.ends_with("bin"));
            let Some(prefix) = bin.and_then(Path::parent) else {
                continue;
            };
            if let Some(settings) = read_start(&prefix.join("pyvenv.cfg"), MAX_TEXT_BYTES) {
                self.virtual_environment(prefix, &settings);
            } else if is_python || name.starts_with("node") {
                self.libraries(prefix);
            }
        }
        if let Some(home) = self.plan.home().filter(|_| is_python) {
            self.sites(&home.join(".local"));
        }
    }

    fn virtual_environment(&mut self, prefix: &Path, settings: &str) {
        self.read(prefix.join("pyvenv.cfg"));
        self.read(prefix.join("bin"));
        self.libraries(prefix);
        self.interpreter(&prefix.join("bin/python"));
        // Its interpreter may be a copy, which leads nowhere.
        if let Some(bin) = settings.lines().find_map(|it| it.strip_prefix("home = ")) {
            self.interpreter(&Path::new(bin).join("python3"));
        }
    }

    fn libraries(&mut self, prefix: &Path) {
        for folder in ["lib", "lib64", "ssl/cacert.pem", "share/zoneinfo"] {
            self.read(prefix.join(folder));
        }
        self.sites(prefix);
    }

    /// Installed Python packages. One that is editable names its source in a `.pth` file.
    fn sites(&mut self, prefix: &Path) {
        for site in site_folders(prefix) {
            if !self.is_new(&site) {
                continue;
            }
            self.read(&site);
            let lists = children(&site).filter(|it| it.extension().is_some_and(|it| it == "pth"));
            for list in lists.filter_map(|it| read_start(&it, MAX_TEXT_BYTES)) {
                let sources = list.lines().filter(|it| it.starts_with('/'));
                sources.for_each(|it| self.code_in(it.as_ref()));
            }
        }
    }

    fn script(&mut self, given: &str) {
        let given = Path::new(given);
        let forms = [given.into(), given.with_extension("js")];
        let Some(script) = forms.iter().find_map(|it| fs::canonicalize(it).ok()) else {
            return;
        };
        self.program(&script);
        let is_package = |folder: &&Path| {
            let manifest = read_start(&folder.join("package.json"), MAX_TEXT_BYTES);
            manifest.is_some_and(|it| it.contains("\"name\""))
                || folder.join("pyproject.toml").exists()
        };
        if let Some(package) = script.ancestors().find(is_package) {
            self.contents(package);
        }
        script.parent().iter().for_each(|it| self.code_in(it));
        self.dependencies(&script);
    }

    /// A package's folder, but for its hidden entries, where `.env` and `.git` are.
    fn contents(&mut self, folder: &Path) {
        self.entries(folder, |entry| {
            (entry.file_name()).is_some_and(|it| !it.as_encoded_bytes().starts_with(b"."))
        });
    }

    /// The modules that a loose script can import from a folder.
    fn code_in(&mut self, folder: &Path) {
        self.entries(folder, |entry| {
            let ending = entry.extension().unwrap_or_default();
            CODE_ENDINGS.iter().any(|it| ending == *it) || entry.join("__init__.py").exists()
        });
    }

    fn entries(&mut self, folder: &Path, is_wanted: impl Fn(&Path) -> bool) {
        let Some(folder) = self.limits.narrow(folder) else {
            return;
        };
        self.add(&folder, READ_DIR);
        let entries = children(&folder).take(MAX_PATHS);
        // A link may lead anywhere.
        (entries.filter(|it| !it.is_symlink() && is_wanted(it))).for_each(|it| self.read(it));
    }

    /// Where Node looks for modules, and the packages that pnpm or a workspace links there.
    fn dependencies(&mut self, code: &Path) {
        let mut pending = vec![code.to_owned()];
        while let Some(code) = pending.pop() {
            for folder in code.ancestors() {
                let manifest = folder.join("package.json");
                if !manifest.is_symlink() {
                    self.read(manifest);
                }
                let modules = fs::canonicalize(folder.join("node_modules"));
                let Some(modules) = modules.ok().filter(|it| it.ends_with("node_modules")) else {
                    continue;
                };
                if !self.is_new(&modules) {
                    continue;
                }
                self.read(&modules);
                for package in linked_packages(&modules) {
                    if !package.starts_with(&modules) {
                        self.contents(&package);
                        pending.push(package);
                    }
                }
            }
        }
    }
}

fn linked_packages(modules: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_scope =
        |it: &Path| (it.file_name()).is_some_and(|it| it.as_encoded_bytes().starts_with(b"@"));
    children(modules)
        .flat_map(move |it| match is_scope(&it) {
            true => children(&it).collect(),
            false => vec![it],
        })
        .filter(|it| it.is_symlink() && it.join("package.json").is_file())
        .filter_map(|it| fs::canonicalize(it).ok())
}
