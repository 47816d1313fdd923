# Scrapes heads and workers that were started with --http 0.0.0.0:7480 and --http 0.0.0.0:7481.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: callboard
    authorization:
      # callboard-head token --read-only > read-only.token
      credentials_file: read-only.token
    static_configs:
      - targets: ["head1:7480", "head2:7480", "head3:7480", "worker1:7481", "worker2:7481"]
