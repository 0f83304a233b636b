//! Whether a package's metadata names an official MCP SDK, or FastMCP, as a dependency.

use serde_json::Value;

const NPM: [&str; 3] = [
    "@modelcontextprotocol/sdk",
    "@modelcontextprotocol/server",
    "fastmcp",
];
const PYPI: [&str; 2] = ["mcp", "fastmcp"];

/// What only its tests or its build need does not count.
pub fn is_in_package_json(manifest: &Value) -> bool {
    let lists = ["dependencies", "peerDependencies"].map(|key| manifest.get(key));
    (lists.iter().flatten()).any(|list| NPM.iter().any(|name| list.get(name).is_some()))
}

/// What only an extra needs does not count.
pub fn is_in_python_metadata(metadata: &str) -> bool {
    let headers = metadata.lines().take_while(|line| !line.is_empty());
    let mut required = headers.filter_map(|line| line.strip_prefix("Requires-Dist:"));
    required.any(|line| {
        let (requirement, marker) = line.split_once(';').unwrap_or((line, ""));
        let ends_name = |c: char| !c.is_ascii_alphanumeric() && !"-_.".contains(c);
        let name = requirement.trim().split(ends_name).next().unwrap_or("");
        PYPI.iter().any(|it| it.eq_ignore_ascii_case(name)) && !marker.contains("extra")
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_dependency_that_is_always_installed_counts() {
        for (key, name, expected) in [
            ("dependencies", "@modelcontextprotocol/sdk", true),
            ("dependencies", "fastmcp", true),
            ("dependencies", "@modelcontextprotocol/server-memory", false),
            ("devDependencies", "@modelcontextprotocol/sdk", false),
        ] {
            assert_eq!(is_in_package_json(&json!({key: {name: "1"}})), expected);
        }
        for (lines, expected) in [
            ("Requires-Dist: mcp>=1.0", true),
            ("Requires-Dist: mcp[cli] (>=1); python_version>'3'", true),
            ("Requires-Dist: FastMCP", true),
            ("Requires-Dist: mcp-proxy", false),
            ("Requires-Dist: mcp; extra == 'mcp'", false),
            ("\nRequires-Dist: mcp", false),
        ] {
            let metadata = format!("Name: x\n{lines}\n");
            assert_eq!(is_in_python_metadata(&metadata), expected, "{lines}");
        }
    }
}
