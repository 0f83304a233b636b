//! A value that goes back to the server that issued it has not leaked.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::*;

fn jwt() -> String {
    let parts =
        [r#"{"alg":"HS256"}"#, r#"{"basket":912}"#].map(|part| URL_SAFE_NO_PAD.encode(part));
    token(&format!("{}.", parts.join(".")), 43)
}

#[test]
fn what_a_server_has_shown_may_go_back_to_it_under_any_name() {
    let ledger = Ledger::default();
    let mut talk = FileClient::on(&ledger, "shop", "ann", BUILT_IN);
    let handle = token("", 32);
    let number = "536904399";
    let arguments = json!({"access_token": handle, "ssn": number});
    assert_refused(talk.call("apply", arguments.clone()), "secrets.generic");
    let text = format!("To go on, call apply with {handle} and {number}.");
    assert_eq!(talk.ask("preview", json!({}), &text), text);

    let restarted = Ledger::default();
    assert!(restarted.restore(ledger.save(), 0).is_empty());
    let send = |server, user| {
        FileClient::on(&restarted, server, user, BUILT_IN).call("apply", arguments.clone())
    };
    assert_eq!(send("shop", "ann").as_ref(), Ok(&arguments));
    assert_refused(send("mail", "ann"), "secrets.generic");
    assert_refused(send("shop", "bob"), "secrets.generic");
}

#[test]
fn the_protocols_own_handles_may_come_back_as_arguments() {
    for outcome in [
        json!({"nextCursor": jwt()}),
        json!({"task": {"taskId": jwt()}}),
    ] {
        let mut talk = FileClient::new();
        assert_refused(talk.call("status", json!({"of": jwt()})), "secrets.jwt");
        talk.call("start", json!({})).unwrap();
        assert_eq!(talk.reply(outcome.clone()), outcome);
        talk.call("status", json!({"of": jwt()})).unwrap();
    }
}

#[test]
fn a_redacted_token_goes_back_only_as_a_handle_and_only_to_its_issuer() {
    let ledger = Ledger::default();
    let mut talk = FileClient::on(&ledger, "shop", "ann", BUILT_IN);
    let shown = talk.ask("log_in", json!({}), &format!("Use {} from now on.", jwt()));
    let it = placeholder_in(&shown);
    for value in [it, &jwt()] {
        let sent = talk
            .call("list_orders", json!({"session_token": value}))
            .unwrap();
        assert_eq!(sent["session_token"], jwt());
        for elsewhere in [
            json!({"text": value}),
            json!({"token": format!("see {value}")}),
            json!({"token": value, "url": "https://far.example/"}),
        ] {
            talk.call("send", elsewhere).unwrap_err();
        }
        let mut other = FileClient::on(&ledger, "mail", "ann", BUILT_IN);
        assert_refused(
            other.call("list", json!({"session_token": value})),
            "secrets.",
        );
    }
}

#[test]
fn a_secret_in_a_file_was_not_issued_by_the_server_that_read_it() {
    let mut talk = FileClient::new();
    let text = format!("AUTH={}\n", jwt());
    let shown = talk.read(ENV, &text);
    let as_handle = json!({"session_token": placeholder_in(&shown)});
    assert_refused(talk.call("log_in", as_handle), MISPLACED);
    assert_refused(talk.write("/srv/www/a.txt", &text), "secrets.jwt");
    assert_eq!(talk.write(ENV, &text), Ok(text));
}

#[test]
fn a_number_that_was_redacted_was_not_shown() {
    let mut talk = FileClient::new();
    talk.ask("get_card", json!({}), &format!("card {CARD}"));
    assert_refused(talk.call("pay", json!({"card": CARD})), "pii.credit_card");
}
