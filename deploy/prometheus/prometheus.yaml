# Scrapes the Compose cluster from its network. Elsewhere, change the targets.

global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  # One job for each cluster. The alerts and the dashboard look for names that start with "apogee".
  - job_name: apogee
    static_configs:
      - targets: ["ns1:9879", "ns2:9879", "ns3:9879"]
      - targets: ["broker-a-0:10919", "broker-a-1:10919", "broker-a-2:10919"]
      - targets: ["broker-b-0:10919", "broker-b-1:10919", "broker-b-2:10919"]
