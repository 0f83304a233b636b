# yaml-language-server: $schema=../schema.json
# The public web and one internal wiki. A site that only a page asked for needs approval.
version: 1

lists:
  sites: {values: [docs.rs, "*.python.org", wiki.corp.internal]}

servers:
  fetch:
    match: {package: mcp-server-fetch}
    tools:
      allow: [fetch]
    ssrf:
      private: block
      loopback: block
      allow_domains: [wiki.corp.internal]
      block_domains: [pastebin.com, webhook.site]
    # A long URL is the usual way to carry data out.
    arguments:
      - {tool: fetch, name: url, required: true, max_length: 300}
    injection: {results: block}
    provenance: {destination: hold, secret: block, known: [sites]}
    rate_limit: {server: 30/min}
