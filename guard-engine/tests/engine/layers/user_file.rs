//! A user's own file.

use super::*;

#[test]
fn a_user_s_file_tightens_only_their_own_copy() {
    let host = stack(&[
        "defaults: {tools: {deny: [a]}}",
        "defaults: {tools: {deny: [b]}}",
    ]);
    assert_eq!(fates_on(&host, "files"), "block block allow allow");
    let own = host.with_user_layer(&layer(
        "user.yaml",
        "servers: {files: {tools: {allow: [a, c]}}}",
    ));
    assert_eq!(fates_on(&own.unwrap(), "files"), "block block allow block");
    assert_eq!(fates_on(&host, "files"), "block block allow allow");
}

#[test]
fn a_user_s_file_holds_rules_only_and_is_bounded() {
    let many = |count, form: &str| {
        Vec::from_iter((0..count).map(|n| form.replace('#', &format!("{n}")))).join(",")
    };
    let denying = |patterns: &str| format!("defaults: {{tools: {{deny: [{patterns}]}}}}");
    for (keys, words) in [
        ("mode: enforce".into(), "remove `mode`"),
        ("on_failure: kill".into(), "remove `on_failure`"),
        ("remote: {untrusted: pass}".into(), "remove `remote`"),
        ("extends: base.yaml".into(), "remove `extends`"),
        ("locked: true".into(), "remove `locked`"),
        ("audit: {sync: true}".into(), "remove `audit`"),
        ("approvals: {group: mine}".into(), "remove `approvals`"),
        ("exceptions: [{rule: tools}]".into(), "remove `exceptions`"),
        ("roles: {admin: {users: [me]}}".into(), "remove `roles`"),
        (
            "servers: {a: {match: {command: '*'}}}".into(),
            "remove `match`",
        ),
        (format!("servers: {{{}}}", many(33, "s#: {}")), "32 servers"),
        (denying(&many(513, "t#")), "512 patterns"),
        (denying(&many(17, "/t#/")), "16 regexes"),
        (denying(&"t".repeat(257)), "256 bytes"),
        (denying(r"'/\w{100}/'"), "too large for a user's file"),
        (denying(&"t".repeat(300 << 10)), "256 KiB"),
        (
            format!("defaults: {{rate_limit: {{user: [{}]}}}}", many(65, "1#/s")),
            "64 rates",
        ),
    ] {
        let error = stack(&[""])
            .with_user_layer(&layer("user.yaml", &keys))
            .unwrap_err();
        assert!(
            error.file() == "user.yaml" && error.cause().contains(words),
            "{error}"
        );
    }
}
