# yaml-language-server: $schema=../schema.json
# Work on branches under agent/, in the repositories below /srv/repos.
version: 1

servers:
  git:
    match: {package: mcp-server-git}
    paths:
      allow: [/srv/repos]
    tools:
      # It unstages what a person has staged.
      deny: [git_reset]
      approve: [git_commit]
    arguments:
      - {tool: git_create_branch, name: branch_name, required: true, pattern: "agent/*"}
      - {tool: git_commit, name: message, max_length: 4000}
    cedar: [git.cedar]
