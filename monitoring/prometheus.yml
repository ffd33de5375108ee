# The least that Prometheus needs. List each bench's `listen.metrics` address.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # One alert goes by this name. Add no `site` label here: every series has its own.
  - job_name: hardgate
    static_configs:
      - targets: ["127.0.0.1:7442"]
