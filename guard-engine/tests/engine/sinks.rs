//! `notify` and `audit.otlp` in a policy.

use guard_engine::{NotifyEvent, Policy, SinkAddress, SinkKind};

use crate::layers::layer;

fn compile(keys: &str) -> Result<Policy, String> {
    Policy::stack(&layer("host.yaml", keys), &[]).map_err(|error| error.to_string())
}

#[test]
fn an_endpoint_gets_the_path_for_logs_once() {
    for (given, wanted) in [
        ("https://c.example:4318", "https://c.example:4318/v1/logs"),
        ("http://c.example/otlp/", "http://c.example/otlp/v1/logs"),
        ("http://c.example/v1/logs/", "http://c.example/v1/logs"),
        ("http://c.example?key=1", "http://c.example/v1/logs?key=1"),
    ] {
        let policy = compile(&format!("audit: {{otlp: {{endpoint: '{given}'}}}}")).unwrap();
        assert!(
            policy.sinks()[0].address == SinkAddress::Url(wanted.into()),
            "{given}"
        );
    }
}

#[test]
fn layers_add_sinks_and_a_users_file_cannot() {
    let first = layer(
        "0.yaml",
        "notify: [{url: 'https://a.example/sesame', events: [hold]}]",
    );
    let keys = "notify: [{url: 'https://a.example/sesame', events: [gap]}, {url_file: /b}]";
    let policy = Policy::stack(&first, &[layer("1.yaml", keys)]).unwrap();
    let events = [NotifyEvent::Hold, NotifyEvent::Gap].into();
    assert_eq!(policy.sinks().len(), 2);
    assert_eq!(policy.sinks()[0].kind, SinkKind::Webhook { events });
    let shown = format!("{:?} {:?}", policy.sinks(), policy.explain("", "ada", &[]));
    assert!(
        shown.contains("1.yaml:1") && !shown.contains("sesame"),
        "{shown}"
    );
    for (keys, cause) in [
        (keys, "remove `notify`"),
        (
            "audit: {otlp: {endpoint: 'https://c.example'}}",
            "remove `audit`",
        ),
    ] {
        let error = policy
            .with_user_layer(&layer("own.yaml", keys))
            .unwrap_err();
        assert!(error.cause().ends_with(cause), "{error}");
    }
}

#[test]
fn a_mistake_is_named_and_the_url_is_not() {
    let otlp =
        |file| format!("audit: {{otlp: {{endpoint: 'http://c/sesame', headers_file: {file}}}}}");
    let many = Vec::from_iter((0..17).map(|number| format!("{{url: 'http://h/sesame{number}'}}")));
    for (keys, cause) in [
        (
            "notify: [{url: 'hooks.example/sesame'}]",
            "http or https URL",
        ),
        ("notify: [{url: 'file:///sesame'}]", "http or https URL"),
        (
            "notify: ['https://h.example/sesame']",
            "expected keys with values",
        ),
        ("notify: 'https://h.example/sesame'", "expected a list"),
        (
            "notify: [{url:https://h.example/sesame}]",
            "unknown key `url:https://…`",
        ),
        ("notify: [{events: [hold]}]", "either `url` or `url_file`"),
        ("notify: [{url_file: hook}]", "absolute path"),
        (
            "notify: [{url: 'http://h/sesame', events: []}]",
            "at least one",
        ),
        (
            "notify: [{url: 'http://h/sesame', events: [blocks]}]",
            "did you mean `block`",
        ),
        (&format!("notify: [{}]", many.join(", ")), "at most 16"),
        (&otlp("/etc/shadow"), "must end in `.headers`"),
        (&otlp("otlp.headers"), "absolute path"),
    ] {
        let error = compile(keys).unwrap_err();
        assert!(
            error.contains(cause) && !error.contains("sesame"),
            "{keys}: {error}"
        );
    }
}
