# prometheus --config.file=deploy/prometheus.yml
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  # alerts.yml looks for this name. The replicas of one job must share one store.
  - job_name: reviewer-proxy
    static_configs:
      # Each replica's own admin port. Through a load balancer, their counters would be mixed up.
      - targets: ["127.0.0.1:8401"]
    # Once the proxy has any key, /metrics needs one too. Run
    #   reviewer-proxy key prometheus --role metrics
    # add the settings that it prints to the proxy's config, put the key in a file, and send it as
    # a bearer token:
    # authorization:
    #   credentials_file: /etc/prometheus/reviewer-proxy.key
    # With server.tls_cert:
    # scheme: https
