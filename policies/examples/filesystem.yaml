# yaml-language-server: $schema=../schema.json
# One project folder, without its git internals. Interns may only read.
version: 1

servers:
  filesystem:
    match: {package: "@modelcontextprotocol/server-filesystem"}
    paths:
      allow: [/srv/project]
      # Whoever can write a hook or git's configuration can run a command.
      deny: ["**/.git"]
      sensitive: block
    tools:
      approve: [move_file]
    arguments:
      - {tool: write_file, name: content, max_length: 1000000}
    rate_limit:
      tools: {write_file: 60/min, edit_file: 60/min}

roles:
  intern:
    groups: [interns]
    servers:
      filesystem:
        tools:
          allow: ["read_*", "list_*", directory_tree, search_files, get_file_info]
