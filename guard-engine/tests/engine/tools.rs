//! `tools.allow` and `tools.deny`.

use serde_json::json;

use crate::harness::*;

fn check_names(rules: &str, rule: &'static str, refused: &[&str], allowed: &[&str]) {
    let called = |name: &&str| client(call(1, name, json!({})));
    check(
        rules,
        refused.iter().map(|name| called(name).refused(rule, 1)),
    );
    check(rules, allowed.iter().map(called));
}

#[test]
fn every_spelling_of_a_denied_name_is_denied() {
    let padded = format!("{}write_file", "\u{200b} ".repeat(100_000));
    let spellings = [
        "write_file",
        "WRITE_File",
        " write_file\n",
        "write\u{200b}_fi\u{ad}le\u{e0041}",
        "wr\u{456}t\u{435}_file",
        "WR\u{399}T\u{415}_FILE",
        "ｗｒｉｔｅ＿ﬁle",
        "wrïte_file",
        "write%5Ffile",
        "write%255ffile",
        "write_file\0.txt",
        &padded,
    ];
    let others = ["read_file", "rewrite_file", "write-file", "écrire"];
    for pattern in ["write_file", "'write_*'", "'/^write_(file|dir)$/'"] {
        check_names(
            &format!("tools: {{deny: [{pattern}]}}"),
            "tools.deny",
            &spellings,
            &others,
        );
    }
}

#[test]
fn ascii_look_alikes_count_for_whole_names_only() {
    let rules = "tools: {deny: [write_file, remove, 'ls*']}";
    let refused = ["write_fi1e", "write_fiIe", "rernove", "REM0VE", "ls_all"];
    check_names(rules, "tools.deny", &refused, &["Issues", "write_files"]);
}

#[test]
fn a_long_name_does_not_skip_the_deny_list() {
    let long = "a".repeat(1 << 20);
    let exotic = "ﷺ".repeat(1 << 16);
    let rules = "tools: {deny: ['*_delete_*']}";
    check_names(
        rules,
        "tools.deny",
        &[&format!("{long}/\n_delete_x"), &exotic],
        &[&"a".repeat(256)],
    );
}

#[test]
fn an_allow_list_takes_exact_spellings_only() {
    let rules = "tools: {allow: [echo, 'read_*', '/^git_(log|diff)$/', '{a,b}?']}";
    let refused = [
        "Echo",
        "echo ",
        "\u{435}cho",
        "git_log\n",
        "git_push",
        "write",
        "",
    ];
    check_names(
        rules,
        "tools.allow",
        &refused,
        &["echo", "read_file", "git_log", "b2"],
    );
    check_names("tools: {allow: []}", "tools.allow", &["echo"], &[]);
}

#[test]
fn a_denial_beats_an_allowance() {
    let rules = "tools: {allow: ['*'], deny: [write_file]}";
    check_names(rules, "tools.deny", &["write_file"], &["a/b"]);
}

#[test]
fn denied_tools_vanish_from_each_page_and_the_rest_stays() {
    let page = |tools: &str| {
        let tools = tools
            .replace('D', r#"{"name":"write_file"}"#)
            .replace('K', r#"{"name": "é"}"#);
        format!(
            r#"{{"jsonrpc":"2.0","id":1,"result":{{"tools":[{tools}], "nextCursor":"p2","x":1.0}}}}"#
        )
    };
    let pages = [
        ("D", ""),
        ("D,D", ""),
        ("D, K", "K"),
        ("K, D", "K"),
        (" D , D , K , D , K , D ", " K , K "),
    ];
    for (listed, shown) in pages {
        check(
            NO_WRITES,
            [server(page(listed)).becomes("tools.deny", page(shown))],
        );
    }
    check(NO_WRITES, [server(page("K,K")), server(page(""))]);
}

#[test]
fn a_list_cannot_slip_a_tool_past_the_filter() {
    let listed = |body: &str| format!(r#"{{"jsonrpc":"2.0","id":1,"result":{body}}}"#);
    let empty = || listed(r#"{"tools":[]}"#);
    check(
        NO_WRITES,
        [
            server(listed(r#"{"tools":[{"name":"a","name":"write_file"}]}"#))
                .becomes("frame.duplicate_key", empty()),
            server(listed(r#"{"tools":[[{"name":"write_file"}]]}"#))
                .becomes("frame.malformed", empty()),
            server(listed(r#"{"tools":[],"Tools":[{"name":"write_file"}]}"#))
                .replaced("frame.duplicate_key", Gets::Error(json!(1), -31003)),
        ],
    );
}

#[test]
fn a_tools_own_data_is_not_taken_for_a_list() {
    let data = json!({"structuredContent": {"tools": [{"name": "write_file"}]}});
    check(NO_WRITES, [server(result(1, data))]);
}
