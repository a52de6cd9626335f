# For "promtool test rules". Samples are a minute apart.
rule_files:
  - ../../deploy/alerts.yml

tests:
  - name: a service without a healthy instance fires once, but not in a deploy, on one hub's word, or if it has no address
    interval: 1m
    input_series:
      - series: 'coredns_nomad_service_instances{instance="a", cluster="home", namespace="shop", service="web", state="healthy"}'
        values: 0x30
      - series: 'coredns_nomad_service_instances{instance="b", cluster="home", namespace="shop", service="web", state="healthy"}'
        values: 0x30
      - series: 'coredns_nomad_service_instances{instance="a", cluster="home", namespace="shop", service="deployed", state="healthy"}'
        values: 0 0 1x28
      - series: 'coredns_nomad_service_instances{instance="a", cluster="home", namespace="blog", service="web", state="healthy"}'
        values: 0x30
      - series: 'coredns_nomad_service_instances{instance="b", cluster="home", namespace="blog", service="web", state="healthy"}'
        values: 1x30
      - series: 'coredns_nomad_service_instances{instance="a", cluster="home", namespace="shop", service="web", state="unhealthy"}'
        values: 2x30
      - series: 'coredns_nomad_service_instances{instance="a", cluster="home", namespace="shop", service="deployed", state="unhealthy"}'
        values: 1 1
      - series: 'coredns_nomad_service_instances{instance="a", cluster="home", namespace="blog", service="web", state="unhealthy"}'
        values: 1x30
      - series: 'coredns_nomad_service_instances{instance="a", cluster="home", namespace="shop", service="worker", state="healthy"}'
        values: 0x30
      - series: 'coredns_nomad_service_instances{instance="a", cluster="home", namespace="shop", service="worker", state="skipped"}'
        values: 1x30
    alert_rule_test:
      - {alertname: NomadDNSServiceDown, eval_time: 1m, exp_alerts: []}
      - alertname: NomadDNSServiceDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {cluster: home, namespace: shop, service: web, severity: critical}
            exp_annotations:
              summary: "Service web in namespace shop has no healthy instance"
              description: The status page says why, and so does the command coredns services.

  - name: loading and expired fire, a slow start and stale data do not
    interval: 1m
    input_series:
      - series: 'coredns_nomad_cluster_state{instance="a", cluster="home", state="loading"}'
        values: 1x30
      - series: 'coredns_nomad_cluster_state{instance="b", cluster="home", state="expired"}'
        values: 1x30
      - series: 'coredns_nomad_cluster_state{instance="slow", cluster="home", state="loading"}'
        values: 1 1 0x28
      - series: 'coredns_nomad_cluster_state{instance="stale", cluster="home", state="stale"}'
        values: 1x30
    alert_rule_test:
      - {alertname: NomadDNSNoData, eval_time: 1m, exp_alerts: []}
      - alertname: NomadDNSNoData
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, cluster: home, severity: critical}
            exp_annotations:
              summary: "a has no usable data for cluster home"
              description: Its names answer SERVFAIL. The log says why.
          - exp_labels: {instance: b, cluster: home, severity: critical}
            exp_annotations:
              summary: "b has no usable data for cluster home"
              description: Its names answer SERVFAIL. The log says why.

  - name: a part that is out of memory fires once for all nodes
    interval: 1m
    input_series:
      - series: 'coredns_nomad_memory_exhausted{instance="a", part="records"}'
        values: 1x5
      - series: 'coredns_nomad_memory_exhausted{instance="b", part="records"}'
        values: 1x5
      - series: 'coredns_nomad_memory_exhausted{instance="a", part="forward"}'
        values: 0x5
    alert_rule_test:
      - alertname: NomadDNSOutOfMemory
        eval_time: 1m
        exp_alerts:
          - exp_labels: {part: records, severity: warning}
            exp_annotations:
              summary: A DNS server has used up its memory for records
              description: The log says what is refused. Raise the job's variable memory.

  - name: data older than two minutes fires, unless it has expired
    interval: 1m
    input_series:
      - series: 'coredns_nomad_data_age_seconds{instance="a", cluster="home"}'
        values: 0+60x30
      - series: 'coredns_nomad_cluster_state{instance="a", cluster="home", state="stale"}'
        values: 1x30
      - series: 'coredns_nomad_data_age_seconds{instance="expired", cluster="home"}'
        values: 0+60x30
      - series: 'coredns_nomad_cluster_state{instance="expired", cluster="home", state="stale"}'
        values: 0x30
    alert_rule_test:
      - {alertname: NomadDNSStale, eval_time: 2m, exp_alerts: []}
      - alertname: NomadDNSStale
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, cluster: home, severity: warning}
            exp_annotations:
              summary: "a has not followed cluster home for 3m 0s"
              description: It answers from the last known data. The log says why.

  - name: SERVFAIL fires, NXDOMAIN and a CoreDNS without the plugin do not
    interval: 1m
    input_series:
      - series: 'coredns_nomad_services{instance="a", cluster="home"}'
        values: 5x30
      - series: 'coredns_nomad_services{instance="b", cluster="home"}'
        values: 5x30
      - series: 'coredns_dns_responses_total{instance="a", zone="nomad.", rcode="SERVFAIL"}'
        values: 0+60x30
      - series: 'coredns_dns_responses_total{instance="a", zone="nomad.", rcode="NOERROR"}'
        values: 0+180x30
      - series: 'coredns_dns_responses_total{instance="b", zone="nomad.", rcode="SERVFAIL"}'
        values: 0+1x30
      - series: 'coredns_dns_responses_total{instance="b", zone="nomad.", rcode="NXDOMAIN"}'
        values: 0+180x30
      - series: 'coredns_dns_responses_total{instance="other", zone=".", rcode="SERVFAIL"}'
        values: 0+180x30
    alert_rule_test:
      - {alertname: NomadDNSServfail, eval_time: 9m, exp_alerts: []}
      - alertname: NomadDNSServfail
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, zone: nomad., severity: warning}
            exp_annotations:
              summary: "a answers 25% of the queries in zone nomad. with SERVFAIL"
              description: dig shows the reason as an extended error. It is often a namespace that the token cannot read.

  - name: throttling fires, a narrow token's refusals do not
    interval: 1m
    input_series:
      - series: 'coredns_nomad_api_requests_total{instance="a", cluster="home", result="throttled"}'
        values: 0+60x30
      - series: 'coredns_nomad_api_requests_total{instance="a", cluster="home", result="ok"}'
        values: 0+60x30
      - series: 'coredns_nomad_api_requests_total{instance="narrow", cluster="home", result="denied"}'
        values: 0+60x30
      - series: 'coredns_nomad_api_requests_total{instance="narrow", cluster="home", result="no_index"}'
        values: 0+60x30
      - series: 'coredns_nomad_api_requests_total{instance="narrow", cluster="home", result="canceled"}'
        values: 0+60x30
    alert_rule_test:
      - {alertname: NomadDNSRequestsFailing, eval_time: 14m, exp_alerts: []}
      - alertname: NomadDNSRequestsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: a, cluster: home, severity: warning}
            exp_annotations:
              summary: "50% of the requests from a to cluster home fail"
              description: Changes may show late. The metric's result label says how they fail.

  - name: skipped instances fire once for all nodes, withheld ones do not
    interval: 1m
    input_series:
      - series: 'coredns_nomad_instances{instance="a", cluster="home", state="skipped"}'
        values: 2x30
      - series: 'coredns_nomad_instances{instance="b", cluster="home", state="skipped"}'
        values: 2x30
      - series: 'coredns_nomad_instances{instance="a", cluster="home", state="withheld"}'
        values: 9x30
    alert_rule_test:
      - {alertname: NomadDNSInstancesSkipped, eval_time: 14m, exp_alerts: []}
      - alertname: NomadDNSInstancesSkipped
        eval_time: 15m
        exp_alerts:
          - exp_labels: {cluster: home, severity: info}
            exp_annotations:
              summary: "Cluster home has registrations that DNS cannot serve: 2"
              description: The log names each service and what is wrong with it.

  - name: hostnames that are unresolved or over the limit add up
    interval: 1m
    input_series:
      - series: 'coredns_nomad_hostnames{instance="a", cluster="home", state="unresolved"}'
        values: 1x30
      - series: 'coredns_nomad_hostnames{instance="a", cluster="home", state="over_limit"}'
        values: 2x30
      - series: 'coredns_nomad_hostnames{instance="a", cluster="home", state="resolved"}'
        values: 9x30
    alert_rule_test:
      - {alertname: NomadDNSHostnamesUnresolved, eval_time: 9m, exp_alerts: []}
      - alertname: NomadDNSHostnamesUnresolved
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, cluster: home, severity: warning}
            exp_annotations:
              summary: "a has registered hostnames that it has not resolved: 3"
              description: Their instances are missing from A and AAAA answers. Check the resolvers option.

  - name: results older than a minute fire
    interval: 1m
    input_series:
      - series: 'coredns_nomad_health_oldest_result_seconds{instance="a", cluster="home"}'
        values: 90x30
      - series: 'coredns_nomad_health_oldest_result_seconds{instance="b", cluster="home"}'
        values: 6x30
    alert_rule_test:
      - {alertname: NomadDNSHealthResultsOld, eval_time: 9m, exp_alerts: []}
      - alertname: NomadDNSHealthResultsOld
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, cluster: home, severity: warning}
            exp_annotations:
              summary: "Check results on a are up to 1m 30s old"
              description: Failing instances stay in answers that long. Raise the health option's RATE, or use peers with local_node.

  - name: many failed polls fire, a few do not
    interval: 1m
    input_series:
      - series: 'coredns_nomad_health_polls_total{instance="a", cluster="home"}'
        values: 0+120x30
      - series: 'coredns_nomad_health_poll_failures_total{instance="a", cluster="home"}'
        values: 0+60x30
      - series: 'coredns_nomad_health_polls_total{instance="b", cluster="home"}'
        values: 0+120x30
      - series: 'coredns_nomad_health_poll_failures_total{instance="b", cluster="home"}'
        values: 0+6x30
    alert_rule_test:
      - {alertname: NomadDNSHealthPollsFailing, eval_time: 4m, exp_alerts: []}
      - alertname: NomadDNSHealthPollsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, cluster: home, severity: warning}
            exp_annotations:
              summary: "50% of the check polls from a fail"
              description: Instances keep their last result, unless the DNS server of their node can run their checks itself.

  - name: a node that stays uncaptured fires, a restart does not
    interval: 1m
    input_series:
      - series: 'coredns_nomad_capture_state{instance="a", cluster="home", state="active"}'
        values: 1 0 0
      - series: 'coredns_nomad_capture_state{instance="b", cluster="home", state="active"}'
        values: 1 1 0
      - series: 'coredns_nomad_capture_state{instance="b", cluster="home", state="blocked"}'
        values: 0 0 0
    alert_rule_test:
      - alertname: NomadDNSNotCapturing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, cluster: home, state: active, severity: critical}
            exp_annotations:
              summary: a does not get the look-ups of its tasks
              description: They resolve outside names only. The log has the cause, which is most often the node's firewall.

  - name: virtual rules that stay unwritten fire, one failed write does not
    interval: 1m
    input_series:
      - series: 'coredns_nomad_virtual_rules_failing{instance="a", cluster="home"}'
        values: 0 1 1 1
      - series: 'coredns_nomad_virtual_rules_failing{instance="b", cluster="home"}'
        values: 0 0 1 0
    alert_rule_test:
      - alertname: NomadDNSVirtualRulesFailing
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, cluster: home, severity: critical}
            exp_annotations:
              summary: a cannot write the rules of virtual addresses
              description: Connections from that node go to the instances of the last write, or nowhere. The log has the cause.

  - name: a full range fires once for all nodes
    interval: 1m
    input_series:
      - series: 'coredns_nomad_virtual_services{instance="a", cluster="home", state="no_address"}'
        values: 1x10
      - series: 'coredns_nomad_virtual_services{instance="b", cluster="home", state="no_address"}'
        values: 2x10
      - series: 'coredns_nomad_virtual_services{instance="b", cluster="home", state="refused"}'
        values: 9x10
    alert_rule_test:
      - {alertname: NomadDNSVirtualAddressMissing, eval_time: 4m, exp_alerts: []}
      - alertname: NomadDNSVirtualAddressMissing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {cluster: home, severity: warning}
            exp_annotations:
              summary: "Services for which the range has no virtual address: 2"
              description: The log names them. Give the option virtual a larger range.

  - name: a port mapping that stays unread fires, a deployment does not
    interval: 1m
    input_series:
      - series: 'coredns_nomad_virtual_unread_allocations{instance="a", cluster="home"}'
        values: 1x10
      - series: 'coredns_nomad_virtual_unread_allocations{instance="b", cluster="home"}'
        values: 2 2 0 1 0 3 1 0 1 2 1
    alert_rule_test:
      - alertname: NomadDNSVirtualMappingsUnread
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, cluster: home, severity: warning}
            exp_annotations:
              summary: "a has not read the port mapping of some of its allocations: 1"
              description: Their virtual addresses may refuse clients on the same node. The log has the cause.

  - name: a lasting failure to publish fires, a short one does not
    interval: 1m
    input_series:
      - series: 'coredns_nomad_publish_error{instance="a", zone="example.com.", owner="east"}'
        values: 1x30
      - series: 'coredns_nomad_publish_error{instance="b", zone="example.com.", owner="east"}'
        values: 1 1 1 0x27
    alert_rule_test:
      - {alertname: NomadDNSPublishFailing, eval_time: 4m, exp_alerts: []}
      - alertname: NomadDNSPublishFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, zone: example.com., owner: east, severity: warning}
            exp_annotations:
              summary: "a cannot publish in example.com."
              description: If no server can, other clusters will drop this one's addresses after expire. The log has the cause.

  - name: failed names fire once for all servers, held ones do not
    interval: 1m
    input_series:
      - series: 'coredns_nomad_publish_names{instance="a", zone="example.com.", owner="east", state="foreign"}'
        values: 2x30
      - series: 'coredns_nomad_publish_names{instance="b", zone="example.com.", owner="east", state="foreign"}'
        values: 2x30
      - series: 'coredns_nomad_publish_names{instance="a", zone="example.com.", owner="east", state="held"}'
        values: 9x30
    alert_rule_test:
      - {alertname: NomadDNSNameNotPublished, eval_time: 9m, exp_alerts: []}
      - alertname: NomadDNSNameNotPublished
        eval_time: 10m
        exp_alerts:
          - exp_labels: {zone: example.com., owner: east, state: foreign, severity: warning}
            exp_annotations:
              summary: "east has foreign names in example.com.: 2"
              description: The metric coredns_nomad_publish_failed_name lists them, and the log says why.

  - name: a node without a server fires once, however many hubs tell, and an update of the job does not
    interval: 1m
    input_series:
      - series: 'coredns_nomad_peer_node_without_copy{instance="a", node="dead", reason="silent"}'
        values: 1 1 stale
      - series: 'coredns_nomad_peer_node_without_copy{instance="a", node="dead", reason="unregistered"}'
        values: _ _ 1x10
      - series: 'coredns_nomad_peer_node_without_copy{instance="b", node="dead", reason="unregistered"}'
        values: _ _ 1x10
      - series: 'coredns_nomad_peer_node_without_copy{instance="a", node="updated", reason="unregistered"}'
        values: 1 stale
    alert_rule_test:
      - alertname: NomadDNSNodeWithoutDNS
        eval_time: 2m
        exp_alerts:
          - exp_labels: {node: dead, severity: critical}
            exp_annotations:
              summary: "Node dead has no working DNS"
              description: Its DNS server is missing, or no hub hears from it. nomad node status with that ID shows the allocation.

  - name: a fallback that stays fires, one that is soon corrected does not
    interval: 1m
    input_series:
      - series: 'coredns_corefile_fallback{instance="a"}'
        values: 1x10
      - series: 'coredns_corefile_fallback{instance="corrected"}'
        values: 1 1 0x8
    alert_rule_test:
      - alertname: NomadDNSFallback
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: "a could not start its Corefile, and serves another"
              description: The start of its log has the mistake. Correct it and run the job again.

  - name: checks that mostly cannot be read fire, those of one dead node do not
    interval: 1m
    input_series:
      - series: 'coredns_nomad_health_allocations{instance="a", cluster="home"}'
        values: 10x30
      - series: 'coredns_nomad_health_unreadable_allocations{instance="a", cluster="home"}'
        values: 10x30
      - series: 'coredns_nomad_health_allocations{instance="hub", cluster="home"}'
        values: 30x30
      - series: 'coredns_nomad_health_unreadable_allocations{instance="hub", cluster="home"}'
        values: 10x30
    alert_rule_test:
      - alertname: NomadDNSChecksUnreadable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, cluster: home, severity: warning}
            exp_annotations:
              summary: "a cannot read the checks of 10 allocations"
              description: Their instances are served whatever their health. The log says why, often the token or the agent's address.

  - name: the plugin's own count of SERVFAIL fires, and once where prometheus counts it too
    interval: 1m
    input_series:
      - series: 'coredns_nomad_services{instance="both", cluster="home"}'
        values: 5x30
      - series: 'coredns_dns_responses_total{instance="both", zone="nomad.", rcode="SERVFAIL"}'
        values: 0+60x30
      - series: 'coredns_nomad_responses_total{instance="both", rcode="SERVFAIL"}'
        values: 0+60x30
      - series: 'coredns_nomad_responses_total{instance="own", rcode="SERVFAIL"}'
        values: 0+60x30
      - series: 'coredns_nomad_responses_total{instance="well", rcode="NXDOMAIN"}'
        values: 0+60x30
    alert_rule_test:
      - alertname: NomadDNSServfail
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: both, zone: nomad., severity: warning}
            exp_annotations:
              summary: "both answers 100% of the queries in zone nomad. with SERVFAIL"
              description: dig shows the reason as an extended error. It is often a namespace that the token cannot read.
          - exp_labels: {instance: own, zone: nomad., severity: warning}
            exp_annotations:
              summary: "own answers 100% of the queries in zone nomad. with SERVFAIL"
              description: dig shows the reason as an extended error. It is often a namespace that the token cannot read.

  - name: a server that is alone fires, unless it is the only one
    interval: 1m
    input_series:
      - series: 'coredns_nomad_peer_role{instance="a", cluster="home", role="alone"}'
        values: 0 0 1x20
      - series: 'coredns_nomad_peer_role{instance="a", cluster="home", role="searching"}'
        values: 1 1 0x20
      - series: 'coredns_nomad_peer_copies{instance="a", cluster="home"}'
        values: 12x20
      - series: 'coredns_nomad_peer_role{instance="b", cluster="home", role="alone"}'
        values: 1x20
      - series: 'coredns_nomad_peer_copies{instance="b", cluster="home"}'
        values: 1x20
    alert_rule_test:
      - {alertname: NomadDNSPeerWithoutHub, eval_time: 9m, exp_alerts: []}
      - alertname: NomadDNSPeerWithoutHub
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: a, cluster: home, severity: warning}
            exp_annotations:
              summary: a is in touch with none of its peers
              description: It watches Nomad itself, and gets no verdicts from other nodes. Check the secret, and that the peers' ports are open.

  - name: a follower that lags fires, and names its hub
    interval: 1m
    input_series:
      - series: 'coredns_nomad_peer_lag_seconds{instance="a", cluster="home"}'
        values: 3x10
      - series: 'coredns_nomad_peer_hub_info{instance="a", cluster="home", hub="192.0.2.1:5380"}'
        values: 1x10
      - series: 'coredns_nomad_peer_lag_seconds{instance="b", cluster="home"}'
        values: 0.002x10
      - series: 'coredns_nomad_peer_hub_info{instance="b", cluster="home", hub="192.0.2.1:5380"}'
        values: 1x10
    alert_rule_test:
      - {alertname: NomadDNSPeerLagging, eval_time: 4m, exp_alerts: []}
      - alertname: NomadDNSPeerLagging
        eval_time: 5m
        exp_alerts:
          - exp_labels: {instance: a, cluster: home, hub: "192.0.2.1:5380", severity: warning}
            exp_annotations:
              summary: a is 3s behind its hub at 192.0.2.1:5380
              description: Changes show that late. Check the CPU of both, and the network between them.

  - name: peers that are dropped again and again fire, one does not
    interval: 1m
    input_series:
      - series: 'coredns_nomad_peer_dropped_total{instance="a", cluster="home", reason="secret"}'
        values: 0+60x40
      - series: 'coredns_nomad_peer_dropped_total{instance="a", cluster="home", reason="silent"}'
        values: 0 1x40
    alert_rule_test:
      - alertname: NomadDNSPeersDropped
        eval_time: 35m
        exp_alerts:
          - exp_labels: {reason: secret, severity: info}
            exp_annotations:
              summary: Servers keep dropping their peers for the reason secret
              description: The log names the peer and the fault. An update that is under way can cause version and selection.
