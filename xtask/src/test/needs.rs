//! Installs the fixtures that some end-to-end tests name in their `require!` lines.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::fixtures;
use crate::shell::root;

type Install = fn() -> Result<PathBuf>;

/// By the names in `tests/e2e/harness/needs.rs`.
const INSTALLS: &[(&str, Install)] = &[
    ("NodeSdk", fixtures::install_node_packages),
    ("PythonSdk", fixtures::install_python_packages),
    ("PythonServers", fixtures::install_python_servers),
    ("MemoryServer", fixtures::install_memory_server),
    ("AppServers", fixtures::install_app_servers),
    ("Launchers", fixtures::install_node_packages),
    ("Launchers", fixtures::install_python_launchers),
    ("Conformance", fixtures::install_conformance_suite),
    ("Prometheus", fixtures::install_prometheus),
    ("Otlp", fixtures::install_otlp_definitions),
    ("GrafanaSchema", fixtures::install_grafana_schema),
];

/// A test `area::topic::…` gets whatever `area/topic.rs` and the files below `area/topic/` require.
pub fn install_for(tests: &[String]) -> Result<()> {
    let topic = |name: &String| name.split("::").take(2).collect::<PathBuf>();
    let mut source = String::new();
    for topic in tests.iter().map(topic).collect::<BTreeSet<_>>() {
        let topic = root().join("tests/e2e").join(topic);
        source += &read_all(&topic.with_extension("rs"))?;
        source += &read_all(&topic)?;
    }
    let required = requirements(&source);
    for (_, install) in INSTALLS.iter().filter(|(need, _)| required.contains(need)) {
        install()?;
    }
    Ok(())
}

fn read_all(path: &Path) -> Result<String> {
    if path.is_dir() {
        let read = |entry: std::io::Result<fs::DirEntry>| read_all(&entry?.path());
        fs::read_dir(path)?.map(read).collect()
    } else if path.exists() {
        Ok(fs::read_to_string(path)?)
    } else {
        Ok(String::new())
    }
}

fn requirements(source: &str) -> BTreeSet<&str> {
    let calls = source.split("require!(").skip(1);
    let lists = calls.filter_map(|call| call.split(')').next());
    lists.flat_map(|it| it.split(',')).map(str::trim).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn needs_are_read_from_every_require() {
        let source = "require!(Kernel);\nuse Prometheus;\nrequire!(\n  Kernel,\n  NodeSdk\n);";
        assert_eq!(requirements(source), ["Kernel", "NodeSdk"].into());
    }
}
