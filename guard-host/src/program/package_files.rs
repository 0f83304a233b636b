//! Finds the installed package that a script or module belongs to.
//!
//! The files are the user's, so this runs only with that user's rights.

use std::{
    cell::OnceCell,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::{Package, WorkingFolder, invocation::Code, sdk};

const MAX_FILE_BYTES: u64 = 4 * 1024 * 1024;
const MAX_NAME_BYTES: usize = 214;
/// Errors that say that a file is not there, for the server either.
const ABSENT: [Errno; 9] = [
    Errno::NOENT,
    Errno::NOTDIR,
    Errno::ISDIR,
    Errno::ACCESS,
    Errno::PERM,
    Errno::LOOP,
    Errno::NAMETOOLONG,
    Errno::NXIO,
    Errno::AGAIN,
];

/// The server's own settings that decide where Python looks.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Environment {
    pub path: String,
    pub python_path: String,
    pub home: String,
}

/// A package, as its own metadata describes it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Installed {
    pub package: Package,
    pub depends_on_mcp_sdk: bool,
}

/// For callers to whom a failure is as good as no package.
pub fn find(code: &Code, environment: &Environment) -> Option<Package> {
    let installed = search(code, environment, WorkingFolder::Entered);
    Some(installed.ok()??.package)
}

/// `None` if the code belongs to no package, and an error if that could not be found out.
pub fn search(
    code: &Code,
    environment: &Environment,
    folder: WorkingFolder,
) -> io::Result<Option<Installed>> {
    let search = Search {
        folder,
        failure: OnceCell::new(),
    };
    let found = search.package(code, environment).filter(|it| {
        let mut texts = it.package.version.iter().chain([&it.package.name]);
        texts.all(|text| text.len() <= MAX_NAME_BYTES)
    });
    search.failure.into_inner().map_or(Ok(found), Err)
}

/// Most files that a search tries are not there. It notes any other error, since the package that
/// it then finds, or fails to find, may be the wrong answer.
struct Search {
    folder: WorkingFolder,
    failure: OnceCell<io::Error>,
}

impl Search {
    fn check<T>(&self, result: io::Result<T>) -> Option<T> {
        let note = |error: io::Error| {
            let is_absent = Errno::from_io_error(&error).is_some_and(|it| ABSENT.contains(&it));
            if !is_absent && error.kind() != io::ErrorKind::InvalidInput {
                self.failure.get_or_init(|| error);
            }
        };
        result.map_err(note).ok()
    }

    fn absolute(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        self.check(self.folder.absolute(path.as_ref()))
    }

    fn real(&self, path: impl AsRef<Path>) -> Option<PathBuf> {
        self.check(fs::canonicalize(self.absolute(path)?))
    }

    fn read(&self, path: &Path) -> Option<String> {
        self.check(read_text(path, MAX_FILE_BYTES))
    }

    fn children(&self, folder: &Path) -> Vec<PathBuf> {
        let entries = self.check(fs::read_dir(folder)).into_iter().flatten();
        (entries.map_while(|entry| Some(self.check(entry)?.path()))).collect()
    }

    fn site_folders(&self, prefix: &Path) -> Vec<PathBuf> {
        sites_among(prefix, |folder| self.children(folder))
    }

    fn package(&self, code: &Code, environment: &Environment) -> Option<Installed> {
        match code {
            Code::NodeScript(script) => self.node_package(Path::new(script)),
            Code::PythonScript(script) => self.script_distribution(&self.real(script)?),
            Code::PythonModule {
                interpreter,
                module,
            } => {
                let module = module.split('.').next()?;
                let folders = self.module_folders(interpreter, environment);
                (folders.iter()).find_map(|folder| self.module_distribution(folder, module))
            }
        }
    }

    fn node_package(&self, script: &Path) -> Option<Installed> {
        let script = (self.real(script)).or_else(|| self.real(script.with_extension("js")))?;
        // A `package.json` with no name only sets the module type of a subfolder.
        script.ancestors().find_map(|folder| {
            let text = self.read(&folder.join("package.json"))?;
            let manifest = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
            Some(Installed {
                depends_on_mcp_sdk: sdk::is_in_package_json(&manifest),
                package: serde_json::from_value(manifest).ok()?,
            })
        })
    }

    fn script_distribution(&self, script: &Path) -> Option<Installed> {
        let is_site =
            |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
        if let Some(site) = script.ancestors().find(is_site) {
            let top = Path::new(script.strip_prefix(site).ok()?.iter().next()?);
            return self.module_distribution(site, top.file_stem()?.to_str()?);
        }
        let name = script.file_name()?.to_str()?;
        let bin = script.parent().filter(|it| it.ends_with("bin"))?;
        let declares = |text: &str| {
            text.lines()
                .any(|line| line.split('=').next().map(str::trim) == Some(name))
        };
        (self.site_folders(bin.parent()?).iter())
            .find_map(|site| self.distribution(site, name, "entry_points.txt", declares))
    }

    fn module_distribution(&self, site: &Path, module: &str) -> Option<Installed> {
        let installs = |record: &str| {
            record
                .lines()
                .filter_map(|line| line.strip_prefix(module))
                .any(|rest| rest.starts_with(['/', '.']))
        };
        self.distribution(site, module, "RECORD", installs)
    }

    /// The distribution whose metadata `file` passes `test`. One called `hint` is tried first.
    fn distribution(
        &self,
        site: &Path,
        hint: &str,
        file: &str,
        test: impl Fn(&str) -> bool,
    ) -> Option<Installed> {
        let normal = |name: &str| name.to_lowercase().replace(['_', '.'], "-");
        let described = |folder: PathBuf| {
            let stem = folder.file_name()?.to_str()?.strip_suffix(".dist-info")?;
            let (name, version) = stem.rsplit_once('-')?;
            let (name, version) = (normal(name), Some(version.into()));
            Some((Package { name, version }, folder))
        };
        let mut all = Vec::from_iter(self.children(site).into_iter().filter_map(described));
        all.sort_by_key(|(package, _)| package.name != normal(hint));
        let owns = |folder: &Path| self.read(&folder.join(file)).is_some_and(|it| test(&it));
        let (package, folder) = all.into_iter().find(|(_, folder)| owns(folder))?;
        let metadata = self.read(&folder.join("METADATA")).unwrap_or_default();
        Some(Installed {
            package,
            depends_on_mcp_sdk: sdk::is_in_python_metadata(&metadata),
        })
    }

    fn module_folders(&self, interpreter: &str, environment: &Environment) -> Vec<PathBuf> {
        let is_file = |path: &PathBuf| self.check(path.metadata()).is_some_and(|it| it.is_file());
        let interpreter = if interpreter.contains('/') {
            self.absolute(interpreter)
        } else {
            (environment.path.split(':'))
                .filter_map(|folder| self.absolute(Path::new(folder).join(interpreter)))
                .find(is_file)
        };
        let prefix_of = |path: PathBuf| Some(path.parent()?.parent()?.to_owned());
        let home = Some(Path::new(&environment.home)).filter(|it| it.is_absolute());
        // A virtual environment's interpreter is a link to the system's, and is searched first.
        let prefixes = [
            interpreter.clone().and_then(prefix_of),
            home.map(|home| home.join(".local")),
            Some("/usr/local".into()),
            interpreter.and_then(|path| prefix_of(self.real(path)?)),
        ];
        let listed = (environment.python_path.split(':'))
            .filter(|folder| !folder.is_empty())
            .filter_map(|folder| self.absolute(folder));
        let sites = (prefixes.iter().flatten()).flat_map(|prefix| self.site_folders(prefix));
        listed.chain(sites).collect()
    }
}

pub fn site_folders(prefix: &Path) -> Vec<PathBuf> {
    sites_among(prefix, |folder| children(folder).collect())
}

fn sites_among(prefix: &Path, list: impl Fn(&Path) -> Vec<PathBuf>) -> Vec<PathBuf> {
    let is_python = |folder: &PathBuf| {
        folder
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"py"))
    };
    (["lib", "lib64"].iter())
        .flat_map(|name| list(&prefix.join(name)))
        .filter(is_python)
        .flat_map(|folder| [folder.join("site-packages"), folder.join("dist-packages")])
        .collect()
}

pub fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

pub fn read_start(path: &Path, max_bytes: u64) -> Option<String> {
    read_text(path, max_bytes).ok()
}

pub(crate) fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    // Opening a FIFO would otherwise wait for a writer.
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(path)?;
    let mut bytes = Vec::new();
    file.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[(&str, &str)]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        root
    }

    fn check(code: &Code, name: &str, version: &str) {
        let expected = Package {
            name: name.into(),
            version: Some(version.into()),
        };
        assert_eq!(
            find(code, &Environment::default()),
            Some(expected),
            "{code:?}"
        );
    }

    #[test]
    fn a_linked_node_script_belongs_to_the_nearest_named_package() {
        let root = tree(&[
            ("package.json", r#"{"name":"project","version":"0.0.1"}"#),
            (
                "node_modules/srv/package.json",
                r#"{"name":"srv","version":"1.2.3"}"#,
            ),
            ("node_modules/srv/dist/package.json", r#"{"type":"module"}"#),
            ("node_modules/srv/dist/index.js", ""),
        ]);
        let link = root.path().join("link");
        std::os::unix::fs::symlink("node_modules/srv/dist/index.js", &link).unwrap();
        check(
            &Code::NodeScript(link.to_str().unwrap().into()),
            "srv",
            "1.2.3",
        );
    }

    #[test]
    fn what_cannot_be_read_is_a_failure_and_not_the_package_above() {
        let root = tree(&[
            ("package.json", r#"{"name":"project"}"#),
            ("srv/index.js", ""),
        ]);
        let script = Code::NodeScript(root.path().join("srv/index.js").to_str().unwrap().into());
        let run = |code, folder| search(code, &Environment::default(), folder);
        assert!(run(&script, WorkingFolder::Unreachable).unwrap().is_some());
        // Reading it gives EIO.
        std::os::unix::fs::symlink("/proc/self/mem", root.path().join("srv/package.json")).unwrap();
        assert!(run(&script, WorkingFolder::Entered).is_err());

        let relative = Code::NodeScript("missing.js".into());
        assert!(run(&relative, WorkingFolder::Entered).unwrap().is_none());
        assert!(run(&relative, WorkingFolder::Unreachable).is_err());
    }

    #[test]
    fn python_code_belongs_to_the_distribution_that_installed_it() {
        let root = tree(&[
            ("bin/run-it", ""),
            ("lib/python3.12/site-packages/inner/server.py", ""),
            (
                "lib/python3.12/site-packages/Other_Name-2.0.dist-info/RECORD",
                "inner/server.py,,\n",
            ),
            (
                "lib/python3.12/site-packages/Other_Name-2.0.dist-info/entry_points.txt",
                "run-it = inner:main\n",
            ),
            (
                "lib/python3.12/site-packages/inner-9.dist-info/RECORD",
                "innermost/x.py,,\n",
            ),
        ]);
        let path = |path| root.path().join(path).to_str().unwrap().to_owned();
        for code in [
            Code::PythonScript(path("bin/run-it")),
            Code::PythonScript(path("lib/python3.12/site-packages/inner/server.py")),
            Code::PythonModule {
                interpreter: path("bin/python"),
                module: "inner.server".into(),
            },
        ] {
            check(&code, "other-name", "2.0");
        }
    }
}
