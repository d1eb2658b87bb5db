# Scrapes `faultscope metrics`. List each device of a fleet under `targets`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: faultscope
    static_configs:
      - targets: ["127.0.0.1:9464"]
