# Scrapes every agent in hosts.yml. Each needs `--metrics` with an address that Prometheus can reach.
global:
  scrape_interval: 15s
  evaluation_interval: 1m

rule_files: [alerts.yml]

scrape_configs:
  - job_name: guard-agent
    file_sd_configs:
      - files: [hosts.yml]
