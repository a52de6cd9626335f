# Prometheus for the job in system.nomad.hcl. It finds the servers through DNS, so it
# needs no Nomad token. Run it where Nomad's names resolve, as on a node.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: coredns-nomad
    dns_sd_configs:
      - names: [coredns-metrics.service.default.nomad.]
    relabel_configs:
      # A target such as 10-0-0-11-24817.addr.nomad spells the node's address and the port.
      # The port changes with each update of the job, so instance is the address alone.
      - source_labels: [__meta_dns_srv_record_target]
        regex: '(.+)-\d+\.addr\..*'
        target_label: instance
      - source_labels: [instance]
        regex: '(\d+)-(\d+)-(\d+)-(\d+)'
        replacement: $1.$2.$3.$4
        target_label: instance
      # Scrape by address, so that a server can be seen while DNS is in trouble.
      - source_labels: [instance, __meta_dns_srv_record_port]
        regex: '([\d.]+);(\d+)'
        replacement: $1:$2
        target_label: __address__
