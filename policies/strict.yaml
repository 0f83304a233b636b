# For hosts near production data: it refuses what the default policy only warns of, and accepts
# more false alarms for that. Run it with `mode: observe` first. Reference: docs/policy/basics.md.
version: 1
mode: enforce

# A server that cannot be put behind the relay does not run.
on_failure: kill

# Nor is a named remote host reached undecrypted. Run `guard-agent trust install` first.
remote: {untrusted: refuse}

# No call runs before its receipt is on disk.
audit: {sync: true, on_error: refuse}

defaults:
  pii:
    ssn: {request: block, response: redact}
    credit_card: {request: block, response: redact}
    iban: {request: block, response: redact}
    # A call needs the real address to do its work, so these are hidden only from the model.
    email: {request: warn, response: redact}
    phone: {request: warn, response: redact}
  secrets: {request: block, response: redact}
  test_values: enforce

  # List the local services that tools may reach under allow_domains.
  ssrf: {action: block, private: block, loopback: block, unresolved: block}
  paths: {traversal: block, credentials: block, sensitive: block}
  injection: {action: block, results: block, sensitivity: high}
  poisoning: {action: block}
  # Put the usual destinations on a list under `known`, or an approver will be kept busy.
  provenance: {destination: hold, instruction: hold, secret: block}

  # A server that uses the instance's credentials needs `confine: {metadata: warn}` of its own.
  confine: {metadata: block}

  sampling: block
  pins: block
  rate_limit:
    server: [600/min, 10000/hour]
    tools: {"*": 300/min}
