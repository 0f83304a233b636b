//! The guard asks the server for the list itself, as it may under a live driver.

use guard_engine::{Answers, Frame, Pairing, Verdict};

use super::*;

fn live(session: &mut Session, from: Side, frame: &Frame) -> Verdict {
    verdict_of(session.judge(from, frame, 0, &Answers::default()))
}

/// Plays the server for the guard's own requests, and returns them with the final verdict.
fn serve(session: &mut Session, line: String, pages: &[Value]) -> (Vec<Value>, Verdict) {
    let mut verdict = live(session, Side::Client, &frame(line));
    let mut asked = Vec::new();
    for page in pages {
        let own = sent_on(&verdict);
        let held = verdict.held.pop().unwrap();
        let deferral = held.deferral.unwrap();
        let mut reply = page.clone();
        (reply["jsonrpc"], reply["id"]) = (json!("2.0"), own["id"].clone());
        let swallowed = live(session, Side::Server, &frame(reply.to_string()));
        assert_eq!(swallowed.forward, Forward::Nothing);
        assert_eq!(
            swallowed.messages[0].pairing,
            Pairing::Closed(deferral.awaits)
        );
        session.withdraw(&deferral.pending);
        let line = Frame::Line(held.line);
        let facts = Answers::after(&deferral);
        verdict = verdict_of(session.judge(Side::Client, &line, 0, &facts));
        asked.push(own);
    }
    assert_eq!(verdict.held, []);
    (asked, verdict)
}

#[test]
fn a_live_list_comes_whole_and_keeps_its_revision_s_fields() {
    let meta = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28", "progressToken": 1});
    let pages = [
        json!({"result": {"tools": [tool("a")], "nextCursor": "2"}}),
        json!({"result": {"resultType": "complete", "tools": [tool("b")], "ttlMs": 5, "cacheScope": "private"}}),
    ];
    let (asked, verdict) = serve(
        &mut session("compression: normal"),
        request(7, "tools/list", json!({"_meta": meta})),
        &pages,
    );
    let version = json!({"io.modelcontextprotocol/protocolVersion": "2026-07-28"});
    assert_eq!(asked[1]["params"], json!({"_meta": version, "cursor": "2"}));
    assert_ne!(asked[0]["id"], asked[1]["id"]);
    let reply = answer(&verdict);
    assert_eq!(
        (
            &reply["id"],
            &reply["result"]["ttlMs"],
            reply["result"].get("nextCursor")
        ),
        (&json!(7), &json!(5), None)
    );
    assert!(
        reply["result"]["tools"][0]["description"]
            .as_str()
            .unwrap()
            .ends_with(": a b")
    );
}

#[test]
fn a_call_before_any_list_or_after_a_change_fetches_it_first() {
    let mut session = session("compression: normal");
    let poisoned = json!({"name": "add", "description": POISON});
    let first = [json!({"result": {"tools": [tool("a"), poisoned]}})];
    let (_, refused) = serve(&mut session, invoke(1, "add", json!({})), &first);
    assert!(text(&answer(&refused)).contains("poisoning."));
    let (_, passed) = serve(&mut session, invoke(2, "a", json!({"title": "x"})), &[]);
    assert_eq!(sent_on(&passed)["params"]["name"], "a");

    check_in(
        &mut session,
        [server(notification(
            "notifications/tools/list_changed",
            json!({}),
        ))],
    );
    let second = [json!({"result": {"tools": [tool("b")]}})];
    let (_, passed) = serve(&mut session, invoke(3, "b", json!({"title": "x"})), &second);
    assert_eq!(sent_on(&passed)["params"]["name"], "b");
}

#[test]
fn a_list_that_fails_or_never_ends_fails_the_request_that_waits() {
    let error = json!({"error": {"code": -32601, "message": "no tools"}});
    let (_, verdict) = serve(
        &mut session("compression: light"),
        request(1, "tools/list", json!({})),
        std::slice::from_ref(&error),
    );
    assert_eq!(
        answer(&verdict),
        json!({"jsonrpc": "2.0", "id": 1, "error": error["error"]})
    );
    let endless = vec![json!({"result": {"tools": [], "nextCursor": "again"}}); 257];
    let (_, verdict) = serve(
        &mut session("compression: light"),
        invoke(1, "a", json!({})),
        &endless,
    );
    assert!(
        answer(&verdict)["error"]["message"]
            .as_str()
            .unwrap()
            .contains("256 pages")
    );
}
