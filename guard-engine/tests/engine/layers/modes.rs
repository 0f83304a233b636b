//! The mode of a server and of a role, and a role's `launch`.

use guard_engine::{Launch, Mode};

use super::{layer, notes, open, stack, try_stack};

const ENTRIES: &str = "servers: {hard: {mode: enforce}, soft: {mode: observe}, plain: {}}, roles: {\
    pilot: {groups: [pilots], mode: enforce}, \
    late: {groups: [late], mode: observe}, \
    strict: {groups: [strict], servers: {soft: {mode: enforce}}}}";

/// The modes of the servers `hard`, `soft` and `plain`, on which a session and root must agree.
fn modes(layers: &[&str], groups: &[&str]) -> String {
    let policy = stack(layers);
    let names = Vec::from_iter(groups.iter().map(ToString::to_string));
    let mode_of = |server| {
        let mode = policy.mode_for(server, "ada", &names);
        assert_eq!(open(&policy, server, "ada", groups).mode(), mode);
        assert_eq!(
            policy.explain(server, "ada", &names).settings["mode"],
            mode.as_str()
        );
        mode.as_str()
    };
    ["hard", "soft", "plain"].map(mode_of).join(" ")
}

#[test]
fn a_servers_mode_goes_before_a_roles_and_that_before_the_hosts() {
    for host in ["observe", "enforce"] {
        let first = format!("mode: {host}, {ENTRIES}");
        for (groups, expected) in [
            (&[][..], format!("enforce observe {host}")),
            (&["pilots"], "enforce observe enforce".into()),
            (&["late"], "enforce observe observe".into()),
            (&["late", "pilots"], "enforce observe enforce".into()),
            (&["strict"], format!("enforce enforce {host}")),
        ] {
            assert_eq!(modes(&[&first], groups), expected, "{host} {groups:?}");
        }
    }
}

#[test]
fn a_later_layer_can_enforce_and_cannot_observe() {
    let tighter = "servers: {soft: {mode: enforce}}, roles: {late: {mode: enforce}}";
    assert_eq!(
        modes(&[ENTRIES, tighter], &["late"]),
        "enforce enforce enforce"
    );
    let looser = "servers: {plain: {mode: observe}}, roles: {new: {users: ['*'], mode: observe}}";
    assert_eq!(modes(&[ENTRIES, looser], &[]), "enforce observe enforce");
    assert!(!stack(&["mode: enforce", looser]).uses_mode(Mode::Observe));
    let cause = "`observe` has no effect: only the first layer may set it here";
    assert_eq!(
        notes(&stack(&[ENTRIES, looser])),
        ["servers.plain.mode", "roles.new.mode"].map(|key| format!("1.yaml {key}: {cause}"))
    );
}

#[test]
fn a_mode_in_the_wrong_place_is_an_error() {
    let error = try_stack(&["defaults: {mode: observe}"]).unwrap_err();
    assert!(error.contains("`mode` belongs at the top"), "{error}");
    let own = layer("own.yaml", "servers: {plain: {mode: observe}}");
    let error = stack(&[ENTRIES]).with_user_layer(&own).unwrap_err();
    assert!(error.to_string().contains("remove `mode`"), "{error}");
}

#[test]
fn a_server_may_be_enforced_if_it_is_for_any_one_role() {
    let roles = "mode: observe, servers: {soft: {mode: observe}}, roles: {\
        pilot: {groups: [pilots], mode: enforce}, \
        late: {groups: [late], servers: {plain: {mode: observe}}}}";
    let policy = stack(&[roles]);
    assert!(policy.may_enforce("plain") && !policy.may_enforce("soft"));
}

#[test]
fn a_role_denies_a_launch_to_its_members_alone() {
    let policy = stack(&["roles: {temp: {users: [tim], servers: {db: {launch: deny}}}}"]);
    let launches = ["tim", "ada"].map(|user| policy.launch("db", user, &[]));
    assert_eq!(launches, [Launch::Deny, Launch::Allow]);
    assert!(policy.may_deny_launch("db") && !policy.may_deny_launch("files"));
}
