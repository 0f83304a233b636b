# yaml-language-server: $schema=../schema.json
# Anyone may read, with personal data redacted. Only the dba role may write, and with approval.
# These rules are a second line: give the server a database account with no more rights than it needs.
version: 1

roles:
  dba: {groups: [dba]}

servers:
  database:
    match: {package: mcp-server-sqlite}
    tools:
      allow: [read_query, list_tables, describe_table, write_query, create_table]
      approve: [write_query, create_table]
    arguments:
      # One SELECT, with no second statement after it.
      - {tool: read_query, name: query, required: true, pattern: '/(?i)^\s*select\s[^;]*;?\s*$/'}
      - {tool: describe_table, name: table_name, pattern: '/^[A-Za-z_][A-Za-z0-9_]*$/'}
    pii:
      email: {response: redact}
      phone: {response: redact}
      iban: {response: redact}
    cedar: [database.cedar]
