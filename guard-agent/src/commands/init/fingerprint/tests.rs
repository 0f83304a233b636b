//! Each case is a configured command, the command line that it leads to, and one of a stranger.

use guard_engine::Policy;
use serde_json::json;

use super::{Fingerprint, Subject};

fn of(command: &str) -> Option<Fingerprint> {
    Fingerprint::of(shlex::split(command).unwrap(), |_| None, None)
}

fn matches(glob: &str, line: &str) -> bool {
    let policy = json!({"version": 1, "servers": {"s": {"match": {"command": glob}}}});
    let policy = Policy::parse("test", policy.to_string().as_bytes()).unwrap();
    let server = policy.servers().next().unwrap();
    server.selector().unwrap().matches_command(line)
}

#[test]
fn a_launcher_gives_its_package() {
    for (command, package) in [
        ("npx -y @scope/notes@1.2.3 --key hunter2", "@scope/notes"),
        ("env A=b uvx --from notes==1 serve", "notes"),
        (
            "docker run -i --rm -e TOKEN=hunter2 ghcr.io/acme/notes:1",
            "ghcr.io/acme/notes",
        ),
        (
            "bash -lc 'cd /x && A=b exec npx notes 2>/dev/null'",
            "notes",
        ),
        ("guard-agent wrap --server n -- ${NPX:-npx} notes", "notes"),
        ("cmd /c npx notes", "notes"),
    ] {
        let subject = of(command).unwrap().subject;
        assert_eq!(subject, Subject::Package(package.into()), "{command}");
    }
}

#[test]
fn a_program_is_matched_as_it_runs_and_a_stranger_is_not() {
    for [command, line, stranger] in [
        ["notes hunter2", "notes hunter2", "footnotes x"],
        ["notes", "/usr/bin/python3 /usr/bin/notes", "notes-two"],
        ["node /a/[x]/i.js", "node /a/[x]/i.js", "node /a/x/i.js"],
        ["node ${root}/a/i.js", "node /b/a/i.js", "node /b/i.js"],
        [
            "python -m a.b hunter2",
            "python3 -m a.b hunter2",
            "python -m a.bc x",
        ],
        [
            "uv --directory /a run s.py",
            "/a/.venv/bin/python3 s.py",
            "python os.py",
        ],
        [
            "uv run -m notes",
            "/a/bin/python -m notes",
            "python -m other",
        ],
        [
            "uv run --prerelease allow s.py",
            "/a/bin/python s.py",
            "python allow",
        ],
        [
            "bun run --cwd /opt/plug start",
            "/bin/bun run --cwd /opt/plug start",
            "bun run --cwd /opt/plugin start",
        ],
        [
            "npx tsx ./src/i.ts",
            "node --import x /a/src/i.ts",
            "node /a/i.ts",
        ],
        [
            "java -Xmx1g -jar /a/n.jar",
            "java -Xmx1g -jar /a/n.jar",
            "java -jar /b.jar",
        ],
        [
            "uvx --from git+https://hunter2@x/y n",
            "python /c/bin/n",
            "python /c/bin/on",
        ],
        [
            "npx github:acme/n",
            "npm exec github:acme/n",
            "npm exec other",
        ],
        [
            "docker exec -i -e K=hunter2 box n",
            "docker exec -i -e K=1 box n",
            "docker exec -i b n",
        ],
        [
            "ssh -i key box n hunter2",
            "ssh -i key box n hunter2",
            "ssh other n",
        ],
    ] {
        let found = of(command).unwrap();
        assert!(!format!("{found:?}").contains("hunter2"), "{found:?}");
        let Subject::Program(program) = found.subject else {
            panic!("{command}");
        };
        let glob = program + &found.tail;
        assert!(matches(&glob, line) && !matches(&glob, stranger), "{glob}");
    }
}

#[test]
fn folders_and_hosts_tell_two_uses_of_one_program_apart() {
    for [command, line, other] in [
        [
            "npx fs /srv/a",
            "node /x/.bin/fs /srv/a",
            "node /x/.bin/fs /srv/ab",
        ],
        [
            "n --root=/a --key /hunter2",
            "n --root=/a --key x",
            "n --root=/b --key x",
        ],
        [
            "npx db pg://me:hunter2@a/x",
            "node db pg://me:p@a/x",
            "node db pg://me:p@ab/x",
        ],
        [
            "npx mcp-remote https://a/hunter2",
            "node r https://a/x",
            "node r https://b/x",
        ],
        [
            "uv --directory /a run s.py",
            "/a/.venv/bin/python s.py",
            "/ab/.venv/bin/python s.py",
        ],
        [
            "uv --directory /a run s.py",
            "uv --directory /a run s.py",
            "uv --directory /b run s.py",
        ],
        [
            "uvx --from kit one",
            "python /c/bin/one",
            "python /c/bin/two",
        ],
        [
            "docker run -v /a:/d img",
            "docker run -v /a:/d img",
            "docker run -v /b:/d img",
        ],
    ] {
        let glob = of(command).unwrap().narrow.unwrap();
        assert!(!glob.contains("hunter2"), "{glob}");
        assert!(matches(&glob, line) && !matches(&glob, other), "{glob}");
    }
}

#[test]
fn a_command_that_names_nothing_has_no_fingerprint() {
    for command in [
        "node -e 'x()'",
        "python3 -c x",
        "npx ${PACKAGE}",
        "${SERVER} a",
        "sh",
        "bun run start",
        "docker run --new-option a img",
        "env",
    ] {
        assert_eq!(of(command), None, "{command}");
    }
}
