//! A redacted result fits its tool's `outputSchema`, or is refused whole.

use serde_json::{Value, json};

use crate::harness::*;

fn list(schema: Value) -> Line {
    let tools = json!({"tools": [{"name": "other"}, {"name": "find", "outputSchema": schema}]});
    server(result(0, tools))
}

fn output(structured: &Value) -> Line {
    server(result(
        1,
        json!({"content": [], "structuredContent": structured}),
    ))
}

fn withheld(line: Line) -> Line {
    let line = line.replaced("pii.ssn", Gets::ToolError(json!(1)));
    line.and("pii.output_schema")
}

/// The schema of an object whose member `a` has this schema.
fn with_member(schema: &Value) -> Value {
    let definitions = json!({
        "free": {"type": "string"},
        "strict": {"type": "string", "pattern": "^[0-9-]+$"},
        "loop": {"$ref": "#/$defs/loop"},
    });
    json!({"type": "object", "properties": {"a": schema}, "$defs": definitions})
}

fn check_member(schema: &Value, value: &Value, expect: impl Fn(Line) -> Line) {
    eprintln!("schema {schema}");
    check(
        BUILT_IN,
        [
            list(with_member(schema)),
            client(call(1, "find", json!({}))),
            expect(output(&json!({"a": value}))),
        ],
    );
}

#[test]
fn a_placeholder_goes_where_the_schema_takes_it() {
    let free = json!({"$ref": "#/$defs/free"});
    let strict = json!({"$ref": "#/$defs/strict"});
    let cases = [
        (json!(true), json!(SSN)),
        (free.clone(), json!(SSN)),
        (
            json!({"type": ["string", "null"], "minLength": 25, "maxLength": 25}),
            json!(SSN),
        ),
        (
            json!({"anyOf": [strict, free, {"type": "null"}]}),
            json!(SSN),
        ),
        (json!({"oneOf": [free, {"type": "null"}]}), json!(SSN)),
        (
            json!({"anyOf": [{"items": free}, {"type": "null"}]}),
            json!([SSN]),
        ),
        (
            json!({"prefixItems": [strict], "items": free}),
            json!(["1", SSN]),
        ),
        (
            json!({"properties": {"b": strict}}),
            json!({"b": "1", "c": SSN}),
        ),
        (
            json!({"propertyNames": {"type": "string"}}),
            json!({SSN: 1}),
        ),
    ];
    for (schema, value) in cases {
        check_member(&schema, &value, |line| line.redacted("pii.ssn", SSN));
    }
}

#[test]
fn a_result_that_a_placeholder_would_break_is_withheld() {
    let free = json!({"$ref": "#/$defs/free"});
    let strict = json!({"$ref": "#/$defs/strict"});
    let cases = [
        (json!({"type": "string", "format": "ssn"}), json!(SSN)),
        (json!({"enum": [SSN.replace("99", "")]}), json!(SSN)),
        (json!({"const": "x"}), json!(SSN)),
        (json!({"maxLength": 11}), json!(SSN)),
        (
            json!({"properties": {"ssn": {"type": "integer"}}}),
            json!({"ssn": 536904399}),
        ),
        (strict.clone(), json!(SSN)),
        (json!({"allOf": [free, strict]}), json!(SSN)),
        (json!({"anyOf": [strict, {"type": "null"}]}), json!(SSN)),
        (
            json!({"anyOf": [{"items": strict}, {"type": "null"}]}),
            json!([SSN]),
        ),
        (json!({"items": [free, strict]}), json!(["x", SSN])),
        (json!({"additionalProperties": strict}), json!({"b": SSN})),
        (json!({"propertyNames": strict}), json!({SSN: 1})),
        (json!({"uniqueItems": true}), json!([SSN])),
        (json!({"$ref": "#/$defs/loop"}), json!(SSN)),
        (json!({"$ref": "https://example.com/schema"}), json!(SSN)),
    ];
    for (schema, value) in cases {
        check_member(&schema, &value, withheld);
    }
}

#[test]
fn a_schema_binds_only_its_own_tool_and_only_until_it_is_replaced() {
    let strict = with_member(&json!({"format": "ssn"}));
    let redacted = || output(&json!({"a": SSN})).redacted("pii.ssn", SSN);
    check(
        "pins: allow",
        [
            list(strict),
            client(call(1, "other", json!({}))),
            redacted(),
            client(call(1, "find", json!({}))),
            server(text_result(1, SSN)).redacted("pii.ssn", SSN),
            list(json!(null)),
            client(call(1, "find", json!({}))),
            redacted(),
        ],
    );
}

#[test]
fn a_schema_follows_its_call_into_a_task() {
    let structured = json!({"content": [], "structuredContent": {"a": SSN}});
    let forms = [
        (
            "tasks/result",
            json!({"task": {"taskId": "t"}}),
            structured.clone(),
        ),
        (
            "tasks/get",
            json!({"taskId": "t"}),
            json!({"taskId": "t", "result": structured}),
        ),
    ];
    for (method, created, outcome) in forms {
        check(
            BUILT_IN,
            [
                list(with_member(&json!({"format": "ssn"}))),
                client(call(1, "find", json!({}))),
                server(result(1, created)),
                client(request(2, method, json!({"taskId": "t"}))),
                server(result(2, outcome))
                    .replaced("pii.ssn", Gets::Error(json!(2), -31001))
                    .and("pii.output_schema"),
            ],
        );
    }
}

#[test]
fn a_schema_too_large_to_keep_is_taken_to_be_strict() {
    check(
        BUILT_IN,
        [
            list(json!({"description": "x".repeat(3 << 20)})),
            client(call(1, "find", json!({}))),
            withheld(output(&json!({"a": SSN}))),
        ],
    );
}
