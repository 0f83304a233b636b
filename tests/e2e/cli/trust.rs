//! `guard-agent trust`, with a private /etc.

mod host;
mod roots;

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use self::host::{BUNDLE, HOST, Host, RED_HAT_BUNDLE, policy, some_root};
use crate::cli::prerequisites::as_a_user;
use crate::harness::needs::checkout;
use crate::harness::{Launcher, State, copied, guard_agent, run_to_end};

fn column<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    let items = list.as_array().unwrap().iter();
    items.map(|item| item[key].as_str().unwrap()).collect()
}

fn key_files(host: &Host) -> usize {
    let entries = host.state().join("trust").read_dir().unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.ends_with(".key")).count()
}

#[test]
fn install_prints_each_change_follows_the_policy_and_is_undone_exactly() {
    require!(Kernel, TrustTools);
    let host = Host::debian();
    let by_hand = host.0.read_text(BUNDLE) + some_root().trim_end();
    host.0.write(BUNDLE, &by_hand);
    let before = host.files();
    let urls = [
        "https://MCP.example.test/*",
        "https://mcp.example.test:8443/v2",
        "https://bücher.test",
        "https://*.corp.test/*",
    ];
    host.0.write("policy.yaml", policy(&urls));

    let report = host.trust("install");
    assert_eq!(
        column(&report["hosts"], "host"),
        [HOST, "xn--bcher-kva.test"]
    );
    assert_eq!(column(&report["hosts"], "state"), ["inspected"; 2]);
    assert_eq!(
        report["notes"],
        json!(["*.corp.test gets no root: a root is for one exact name"])
    );
    let after = host.files();
    let changed = (after.keys()).filter(|path| before.get(*path) != after.get(*path));
    let mut printed = BTreeSet::from_iter(column(&report["changes"], "path"));
    assert!(printed.remove("/var/lib/guard-agent/trust/roots.json"));
    assert_eq!(printed, changed.map(String::as_str).collect());
    assert!(after["/etc/environment"].starts_with("0:0 100644"));
    assert!(after.values().all(|file| !file.contains("PRIVATE")));

    assert_eq!(host.trust("install")["changes"], json!([]));
    assert_eq!(host.files(), after);

    host.0
        .write("policy.yaml", policy(&[urls[0], "https://new.test"]));
    let states = host.trust("status");
    assert_eq!(
        column(&states["hosts"], "state"),
        ["inspected", "missing", "unused"]
    );
    let second = host.trust("install");
    assert_eq!(column(&second["hosts"], "host"), [HOST, "new.test"]);
    assert_eq!(second["hosts"][0], report["hosts"][0]);
    assert_eq!(key_files(&host), 2);

    host.0.write("policy.yaml", "not a policy");
    let removal = host.try_trust(&["remove"]);
    assert!(
        removal.stdout.contains("deleted /etc/environment"),
        "{removal:?}"
    );
    assert_eq!((host.files(), key_files(&host)), (before, 0));
    assert_eq!(host.trust("remove")["changes"], json!([]));
    let receipts = fs::read_to_string(State::at(host.state()).current()).unwrap();
    for deed in ["made a root for new.test", "deleted the root for new.test"] {
        assert!(receipts.contains(deed), "{receipts}");
    }
}

#[test]
fn debians_own_tool_keeps_the_roots_and_an_administrators_variables_stay() {
    require!(Kernel, TrustTools);
    let host = Host::debian();
    let own = b"PATH=/bin\r\n# Gr\xfc\xdfe\nexport NODE_EXTRA_CA_CERTS=\"/etc/corp.pem\"";
    host.0.write("etc/real", own);
    host.sh("chown 7:8 /etc/real && chmod 640 /etc/real && ln -s real /etc/environment");
    let before = host.files();
    let notes = host.trust("install")["notes"].to_string();
    assert!(
        notes.contains("NODE_EXTRA_CA_CERTS to \\\"/etc/corp.pem"),
        "{notes}"
    );
    let values = host.sh(r#". /etc/environment && echo "$NODE_EXTRA_CA_CERTS $SSL_CERT_FILE""#);
    assert_eq!(values, format!("/etc/corp.pem /{BUNDLE}\n"));

    let installed = host.files();
    host.sh("update-ca-certificates --fresh");
    assert_eq!(host.files(), installed);
    fs::remove_dir_all(host.state()).unwrap();
    host.trust("remove");
    assert_eq!(host.files(), before);
}

#[test]
fn red_hats_store_is_changed_through_its_tool_and_a_failure_leaves_nothing() {
    require!(Kernel, TrustTools);
    let host = Host::red_hat();
    let refuse = host.0.write("etc/refuse", "");
    let before = host.files();
    let failed = host.try_trust(&["install"]);
    assert_eq!(failed.code, Some(2));
    assert!(
        failed
            .stderr
            .contains("update-ca-trust failed: p11-kit: no room"),
        "{failed:?}"
    );
    assert_eq!(host.files(), before);

    fs::remove_file(refuse).unwrap();
    let before = host.files();
    let report = host.trust("install");
    let root = report["hosts"][0]["root"].as_str().unwrap();
    assert!(
        root.starts_with("/etc/pki/ca-trust/source/anchors/"),
        "{report}"
    );
    assert!(
        (host.0.read_text(RED_HAT_BUNDLE))
            .contains(&host.0.read_text(root.trim_start_matches('/')))
    );
    let variable = format!("NODE_EXTRA_CA_CERTS=/{RED_HAT_BUNDLE}\n");
    assert!(host.0.read_text("etc/environment").contains(&variable));
    let refuse = host.0.write("etc/refuse", "");
    assert_eq!(host.try_trust(&["remove"]).code, Some(2));
    fs::remove_file(refuse).unwrap();
    host.trust("remove");
    assert_eq!(host.files(), before);

    let unknown = Host::bare().try_trust(&["install"]);
    assert!(
        unknown.stderr.contains("ca-certificates package"),
        "{unknown:?}"
    );
}

#[test]
fn any_user_sees_the_hosts_but_no_key_and_changes_nothing() {
    require!(Kernel, TrustTools);
    let host = Host::debian();
    host.trust("install");
    let program = copied(&guard_agent("trust"), &host.0, 0o755);
    let as_user = |action| {
        let mut command = as_a_user().launching(&program);
        command.arg(action);
        command.args(["--policy", "policy.yaml"]);
        run_to_end(host.inside(&command), "")
    };
    host.sh("chmod 600 policy.yaml");
    let status = as_user("status");
    let row = status.stdout.lines().nth(1).unwrap_or_default();
    assert!(
        row.starts_with(HOST) && row.ends_with("inspected"),
        "{status:?}"
    );
    assert!(
        status.stdout.contains("not compared with the policy"),
        "{status:?}"
    );
    let refused = as_user("remove");
    assert!(refused.code == Some(2) && refused.stderr.contains("needs root"));
    assert_eq!(
        host.sh("stat -c %a /var/lib/guard-agent/trust/*.key"),
        "600\n"
    );
}

#[test]
fn doctor_finds_what_install_then_mends() {
    require!(Kernel, TrustTools);
    let host = Host::debian();
    let (program, bundle) = (
        copied(&guard_agent("doctor"), &host.0, 0o755),
        host.0.read(BUNDLE),
    );
    let assert_check = |status: &str, detail: &str| {
        // As a user it loads no probes.
        let mut doctor = as_a_user().launching(&program);
        doctor.args(["--json", "--policy", "policy.yaml"]);
        let report: Value = run_to_end(host.inside(&doctor), "").stdout.parse().unwrap();
        let mut checks = report["checks"].as_array().unwrap().iter();
        let check = checks.find(|check| check["name"] == "trust").unwrap();
        assert!(
            check["status"] == status && check.to_string().contains(detail),
            "{check}"
        );
    };
    assert_check("warning", "it has no root");
    host.trust("install");
    assert_check("ok", HOST);
    host.0.write("etc/environment", "");
    assert_check("warning", "does not set NODE_EXTRA_CA_CERTS");
    host.0.write(BUNDLE, bundle);
    assert_check("failed", "store lacks its root");
    host.trust("install");
    assert_check("ok", HOST);

    host.sh("echo damaged | tee /var/lib/guard-agent/trust/*.key");
    assert_eq!(host.trust("status")["hosts"][0]["state"], "broken");
    assert_eq!(host.trust("install")["hosts"][0]["state"], "inspected");
    host.sh("echo damaged > /var/lib/guard-agent/trust/roots.json");
    assert_check("failed", "roots.json");
    host.trust("remove");
    assert_eq!(key_files(&host), 0);
}

#[test]
fn removing_the_package_or_the_tarball_undoes_it() {
    require!(Kernel, TrustTools);
    let host = Host::debian();
    let before = host.files();
    let run = |script: &str, action: &str| {
        host.sh(&format!("sh '{}' {action}", checkout(script).display()));
    };
    let program = host.0.path("local/bin/guard-agent");
    std::os::unix::fs::symlink(env!("CARGO_BIN_EXE_guard-agent"), &program).unwrap();

    host.trust("install");
    run("deploy/debian/prerm", "upgrade");
    assert_eq!(key_files(&host), 1);
    run("deploy/debian/prerm", "remove");
    assert_eq!((&host.files(), key_files(&host)), (&before, 0));

    host.trust("install");
    run("deploy/tarball/uninstall.sh", "");
    assert_eq!((&host.files(), key_files(&host)), (&before, 0));
    assert!(!program.exists());
}
