//! Looks at the files that a command names. It runs only with their user's rights.

use std::{
    env,
    fs::File,
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use guard_host::program::{
    invocation::{Code, is_shell},
    package_files,
    package_files::Environment,
};

const MAX_SCRIPT_BYTES: u64 = 64 << 10;

/// The folders in which a user's command would be looked up.
pub struct Disk<'a> {
    /// The search path for programs.
    pub path: &'a str,
    pub home: &'a Path,
    /// Where a relative path starts.
    pub folder: &'a Path,
}

impl Disk<'_> {
    pub fn locate(&self, program: &str) -> Option<PathBuf> {
        let mut places: Vec<_> = env::split_paths(self.path)
            .map(|it| it.join(program))
            .collect();
        if program.contains('/') {
            places = vec![self.folder.join(program)];
        }
        places.into_iter().find(|it| it.is_file())
    }

    /// The text of a program that is a script, and its first line.
    fn script(&self, program: &str) -> Option<(String, String)> {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = File::options()
            .read(true)
            .custom_flags(flags)
            .open(self.locate(program)?);
        let mut text = String::new();
        file.ok()?
            .take(MAX_SCRIPT_BYTES)
            .read_to_string(&mut text)
            .ok()?;
        let first = text.lines().next()?.strip_prefix("#!")?.to_owned();
        Some((text, first))
    }

    /// One that a user wrote to start a server. A version manager's shim on the path is not.
    pub fn shell_script(&self, program: &str) -> Option<String> {
        let is_own = program.contains('/') && !program.contains("/shims/");
        let (text, first) = self.script(program).filter(|_| is_own)?;
        first.split_whitespace().any(is_shell).then_some(text)
    }

    /// The installed package that holds the code. A project's own may hold several servers.
    pub fn package(&self, program: &str, code: Option<&Code>) -> Option<String> {
        let text = |path: PathBuf| path.into_os_string().into_string().ok();
        let code = match code {
            Some(Code::PythonModule { module, .. }) if module.contains('.') => return None,
            Some(code @ Code::PythonModule { .. }) => code.clone(),
            Some(Code::NodeScript(script)) => Code::NodeScript(text(self.folder.join(script))?),
            Some(Code::PythonScript(script)) => Code::PythonScript(text(self.folder.join(script))?),
            None => match (self.script(program)?.1, text(self.locate(program)?)?) {
                (first, script) if first.contains("python") => Code::PythonScript(script),
                (first, script) if first.contains("node") => Code::NodeScript(script),
                _ => return None,
            },
        };
        if let Code::NodeScript(script) = &code {
            let real = Path::new(script).canonicalize().ok()?;
            real.iter().find(|it| *it == "node_modules")?;
        }
        let environment = Environment {
            path: self.path.into(),
            home: text(self.home.into())?,
            ..Environment::default()
        };
        // A launcher is a package too, but never the server.
        let name = package_files::find(&code, &environment)?.name;
        (!["npm", "pnpm", "yarn", "corepack", "pipx"].contains(&name.as_str())).then_some(name)
    }
}
