# yaml-language-server: $schema=../schema.json
# Read and answer mail. Writing to a stranger whom only a message named needs approval.
version: 1

lists:
  contacts: {file: mail-contacts.txt}

servers:
  mail:
    match: {package: "@gongrzhe/server-gmail-autoauth-mcp"}
    tools:
      # A filter can forward every later message.
      deny: ["create_filter*", batch_delete_emails]
      approve: [delete_email]
    # Addresses are this server's business.
    pii:
      email: {request: allow, response: allow}
    provenance: {destination: hold, instruction: block, secret: block, known: [contacts]}
    rate_limit:
      tools: {send_email: 20/hour}
    cedar: [mail.cedar]
