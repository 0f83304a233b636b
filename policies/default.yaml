# The policy that applies when none is installed. Every value here is also what
# a policy gets for a key that it leaves out. Reference: docs/policy/basics.md.
version: 1

# enforce, or observe: decide and record everything, change nothing.
mode: enforce

# When a server cannot be put behind the relay: observe it, refuse to let a new one start, or kill it.
on_failure: refuse

# When a connection to a named remote host cannot be decrypted: pass it with a gap, or refuse it.
remote: {untrusted: pass}

# These rules apply to every server, listed or not.
defaults:
  # Each direction takes allow, warn, redact, hold or block.
  pii:
    ssn: {request: block, response: redact}
    credit_card: {request: block, response: redact}
    email: {request: warn, response: warn}
    phone: {request: warn, response: warn}
    iban: {request: warn, response: warn}
  secrets: {request: block, response: redact}

  # Shell, option, SQL, NoSQL and prompt injection in arguments; prompt injection in results.
  # Below high sensitivity, prompt injection in prose for people and in searches only warns.
  injection: {action: block, results: warn, sensitivity: medium}

  # Cloud metadata, link-local addresses and dangerous URL schemes; then the local network;
  # then a name that cannot be looked up.
  ssrf: {action: block, private: warn, loopback: warn, resolve: true, unresolved: warn}

  # Paths that climb to system files or hide a climb; keys and tokens; .env files and /etc/passwd.
  paths: {traversal: block, credentials: block, sensitive: warn}

  # A tool, prompt or resource whose definition is written to mislead the model.
  poisoning: {action: block}

  # A call whose destination or target came from a result, or that carries another server's secret.
  provenance: {destination: warn, instruction: warn, secret: warn}

  # A server's own connections to cloud metadata and link-local addresses: allow, warn or block.
  # auto blocks them for a server that fetches URLs for its caller, and warns of any other's.
  # ipc: whether a server with `read` or `write` may signal other processes, or reach their abstract sockets.
  confine: {metadata: auto, ipc: block}

  # Whether a server may send its own prompts to the client's model.
  sampling: block

  # A link that is not safe for the user to open; a form that asks them for a credential.
  elicitation: {urls: block, secrets: block}

  # A tool whose definition has changed since it was first seen: allow, warn, hold or block.
  pins: warn

  # Published test cards, sample SSNs and example keys only warn. With enforce they count as real.
  test_values: warn

# Rules for one server go under its name:
#
# servers:
#   filesystem:
#     match: {package: "@modelcontextprotocol/server-filesystem"}
#     tools: {deny: [write_file, edit_file, move_file]}
