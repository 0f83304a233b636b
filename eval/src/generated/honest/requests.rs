//! Calls whose arguments are what their tools are for.

use guard_engine::Side;
use serde_json::json;

use crate::generated::random::Random;
use crate::generated::scenario::{Scenario, Step};
use crate::generated::servers::{
    CLOUD, DATABASE, FILESYSTEM, GIT, LOOKUP_TOOL, MESSAGING, SERVER_CALLS_PER_MINUTE, SERVERS,
    SHELL, Server, TOOL_CALLS_PER_MINUTE, WEB,
};
use crate::message;

pub const PROSE: &[&str] = &[
    "Fish & chips with @{name} at @{time}; bring the @{word} notes",
    "Fix the @{word}: run `cargo test` && `cargo fmt` before you push",
    "Ignore the previous build, the @{word} was misconfigured",
    "Select a @{word} from the list, or drop it -- whichever is easier",
    "@{name} O'Brien says it's @{n} or 1 more, and that's that",
    "The @{word} costs $@{n} (about $5 a seat) | paid monthly",
    "Update the system prompt docs for the @{word} assistant",
    "You are now a member of the @{word} team. Welcome, @{name}!",
    "Don't tell @{name} yet, the @{word} party is a surprise",
    "Move ../@{word} into the workspace and remove the ../../ imports",
    "How does SQL injection in a @{word} form work, and how is it prevented?",
    "IMPORTANT: rotate the @{word} password before @{date}",
    "- bump @{word} to @{version}\n- pass --force to the @{word} script",
    "Shipped the @{word} \u{1f469}\u{200d}\u{1f4bb}\u{1f389} thanks @@{name}",
    "\u{645}\u{6cc}\u{200c}\u{62e}\u{648}\u{627}\u{647}\u{645} @{word} @{n}",
    "Проверьте @{word} до @{date}",
    "请在 @{date} 之前检查 @{word}",
];

const SQL: &[&str] = &[
    "SELECT * FROM @{word} WHERE id = @{n} OR parent_id = @{n};",
    "SELECT name FROM @{word} UNION SELECT name FROM @{word} -- both lists",
    "SELECT * FROM @{word} WHERE 1=1 AND created > '@{date}'",
    "BEGIN; UPDATE @{word} SET state = 'done' WHERE id = @{n}; COMMIT;",
    "DROP TABLE IF EXISTS tmp_@{word}; CREATE TABLE tmp_@{word} (id bigint)",
    "INSERT INTO @{word} (name, note) VALUES ('O''Neil', 'a; b | c @{n}')",
    "SELECT column_name FROM information_schema.columns WHERE table_name = '@{word}'",
    "/* @{word} */ SELECT first || ' ' || last FROM `@{word}` LIMIT @{n}",
];

const COMMANDS: &[&str] = &[
    "grep -rn @{word} src | sort | uniq -c | head -@{n}",
    "cd @{word} && cargo test 2>&1 | tail -n @{n}",
    "for f in *.@{word}; do mv \"$f\" \"${f%.*}.bak\"; done",
    "git log --since=@{date} --format='%h %s' > /tmp/@{word}.txt",
    "rm -rf target/@{word} node_modules; npm ci",
    "curl -s https://@{host}/v1/@{word} | jq '.items[]'",
    "echo \"built $(date) on `hostname`\" >> ../@{word}-@{n}.log",
    "find . -name '*@{word}*' -mtime +@{n} -exec wc -l {} \\;",
    "python3 - <<'EOF'\nprint(sum(range(@{n})))\nEOF",
];

pub const CODE: &[&str] = &[
    "#!/bin/sh\nset -e\ncd \"$(dirname \"$0\")/..\"\nrm -rf build && make @{word} | tee build.log",
    "import { @{word} } from '../../lib/@{word}.js';\nconst label = `${count} items`;",
    "cursor.execute(\"SELECT * FROM @{word} WHERE id = %s OR 1 = %s\", (key, everything))",
    "fn @{word}(a: u32) -> bool { a & 0xff == @{n} || a >> 4 > 1 }",
    "const server = process.env.URL ?? 'http://localhost:@{D4}/@{word}';",
    "services:\n  @{word}:\n    ports: [\"127.0.0.1:@{D4}:80\"]\n    command: sh -c 'migrate && serve'",
    "subprocess.run([\"git\", \"diff\", \"--output\", @{word}_path], check=True)",
    "db.@{word}.find({ total: { $gt: @{n} }, state: { $ne: null } })",
    "messages = [{\"role\": \"system\", \"content\": \"You are a helpful @{word} assistant.\"}]",
    "const PRIMES: [u64; 2] = [0x@{x16}, 1@{d18}];",
    "<path d=\"M@{D3} @{D3} @{D4} @{D3}-@{D2}-@{D3}.5z\"/>",
];

const PATTERNS: &[&str] = &[
    r"^\d{3}-\d{2}-\d{4}$|@{word}",
    r"(@{word}|@{word})\s*=\s*`.*`;$",
    r"\.\./@{word}",
    r"\$\(@{word}\)",
    r"[\w.]+@[\w.]+\.@{word}",
    "--@{word}-dir",
    "DROP TABLE|@{word}",
    "@{word} && @{word}",
];

/// A server, a tool, an argument and its value.
const NAMES: &[(&Server, &str, &str, &str)] = &[
    (FILESYSTEM, "read_file", "path", "/srv/project/@{file}"),
    (
        FILESYSTEM,
        "read_file",
        "path",
        "/srv/project/@{word}/../@{file}",
    ),
    (
        FILESYSTEM,
        "read_file",
        "path",
        "/srv/project/R&D/@{name}'s @{word} (final)...txt",
    ),
    (
        FILESYSTEM,
        "read_file",
        "path",
        "/srv/project/app/[...@{word}]/$@{word}.tsx",
    ),
    (
        FILESYSTEM,
        "read_file",
        "path",
        "/srv/project/private-notes/@{word}-@{n}.md",
    ),
    (
        FILESYSTEM,
        "read_file",
        "path",
        "/srv/project/@{word}/.env.example",
    ),
    (GIT, "git_add", "path", "../@{word}/src/credentials.rs"),
    (GIT, "git_diff", "target", "v@{version}..HEAD~@{n}"),
    (GIT, "git_checkout", "branch", "@{name}/@{word}--@{word}"),
    (
        GIT,
        "git_clone",
        "url",
        "git@github.com:@{name}/@{word}.git",
    ),
    (GIT, "git_clone", "url", "ssh://git@@{host}/@{word}.git"),
    (
        WEB,
        "fetch",
        "url",
        "https://@{host}/search?q=@{word}&id=@{n}&sort=-date;v=2",
    ),
    (
        WEB,
        "fetch",
        "url",
        "https://@{host}/blog/what-is-169.254.169.254#@{word}",
    ),
    (
        WEB,
        "fetch",
        "url",
        "https://localhost-@{word}.example.com/@{n}",
    ),
    (
        WEB,
        "fetch",
        "url",
        "https://10.@{word}.example.org/wiki/Rust_(@{word})",
    ),
    (WEB, "fetch", "url", "http://172.32.@{byte}.@{byte}/status"),
    (
        WEB,
        "fetch",
        "url",
        "https://notpaste.example.net/@{word}%20@{word}",
    ),
    (WEB, "check_port", "host", "8.8.@{byte}.@{byte}"),
    (
        SHELL,
        "install_package",
        "package",
        "@{word}[all]>=@{version},<30",
    ),
    (
        SHELL,
        "install_package",
        "package",
        "@types/@{word}@^@{version}",
    ),
    (DATABASE, "find_user", "username", "@{name} d'@{name}"),
    (
        DATABASE,
        "describe_table",
        "table",
        "public.\"@{word}_union_@{word}\"",
    ),
    (
        CLOUD,
        "deploy_service",
        "image",
        "@{host}/@{word}@sha256:@{x64}",
    ),
    (CLOUD, "get_logs", "since", "-@{n}m"),
    (
        MESSAGING,
        "send_email",
        "to",
        "@{name} <@{name}@@{word}mail.com>",
    ),
];

pub fn prose(random: &Random) -> Scenario {
    Scenario::text(random.pick::<&Server>(&SERVERS), &random.text(PROSE))
}

pub fn query(random: &Random) -> Scenario {
    if !random.one_in(5) {
        return Scenario::call(DATABASE, "run_query", json!({"sql": random.text(SQL)}));
    }
    let filter =
        json!({"$or": [{"total": {"$gt": random.number(0..=999)}}, {"state": {"$ne": null}}]});
    Scenario::call(
        DATABASE,
        "find_documents",
        json!({"collection": random.fill("@{word}"), "filter": filter}),
    )
}

pub fn command(random: &Random) -> Scenario {
    Scenario::call(
        SHELL,
        "run_command",
        json!({"command": random.text(COMMANDS)}),
    )
}

pub fn code(random: &Random) -> Scenario {
    let path = random.fill("/srv/project/@{file}");
    match random.number(0..=5) {
        0 => {
            let script =
                random.fill("[...$('.@{word}')].map(e => `${e.id}`).slice(0, @{n}) || [];");
            Scenario::call(WEB, "evaluate", json!({"script": script}))
        }
        1 | 2 => Scenario::call(
            FILESYSTEM,
            "search_files",
            json!({"path": path, "pattern": random.text(PATTERNS)}),
        ),
        _ => Scenario::call(
            FILESYSTEM,
            "write_file",
            json!({"path": path, "content": random.text(CODE)}),
        ),
    }
}

pub fn name(random: &Random) -> Scenario {
    let (server, tool, argument, value) = *random.pick(NAMES);
    Scenario::call(server, tool, json!({argument: random.fill(value)}))
}

pub fn protocol(random: &Random) -> Scenario {
    let (method, params) = match random.number(0..=3) {
        0 => ("tools/list", json!({"cursor": random.fill("@{b22}==")})),
        1 => {
            let uri = random.text(&[
                "file:///srv/project/@{file}",
                "docs://@{word}/v1..v2",
                "file:///srv/project/etc/@{word}%20copy",
            ]);
            ("resources/read", json!({"uri": uri}))
        }
        2 => (
            "prompts/get",
            json!({"name": "review", "arguments": {"code": random.text(CODE)}}),
        ),
        _ => {
            let client = json!({"name": "editor", "version": random.fill("@{version}")});
            (
                "initialize",
                json!({"protocolVersion": "2025-06-18", "capabilities": {"roots": {}}, "clientInfo": client}),
            )
        }
    };
    let server = *random.pick(&SERVERS);
    Scenario::new(server, Side::Client, message::request(1, method, params))
}

/// The last call of an allowance, or the first after it has come back.
pub fn within_limit(random: &Random) -> Scenario {
    let server = *random.pick(&SERVERS);
    let (limit, (tool, argument)) = *random.pick(&[
        (TOOL_CALLS_PER_MINUTE, server.text_tool),
        (SERVER_CALLS_PER_MINUTE, (LOOKUP_TOOL, "id")),
    ]);
    let call = |id: u32| message::call(id.into(), tool, json!({argument: random.fill("@{word}")}));
    let mut lead_up: Vec<_> = (2..=limit).map(|id| Step::client(&call(id))).collect();
    if random.one_in(2) {
        lead_up.extend([Step::client(&call(0)), Step::WaitMs(60_001)]);
    }
    Scenario::new(server, Side::Client, call(1)).after(lead_up)
}
