# Social security numbers in results are redacted by default, so only the tool needs a rule.
version: 1
servers:
  customers:
    match: {command: "*guard-demo server"}
    tools: {deny: ["delete_*"]}
