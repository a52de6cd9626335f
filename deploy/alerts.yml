# Prometheus alert rules. docs/metrics.md explains their metrics. There is no
# rule on up, which you will have already.
#
# Trouble in one CoreDNS fires for that instance. Trouble in the registrations
# shows on every node alike, so it fires once for the cluster.
groups:
  - name: coredns-nomad
    rules:
      - alert: NomadDNSNoData
        expr: max without (state) (coredns_nomad_cluster_state{state=~"loading|expired"}) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has no usable data for cluster {{ $labels.cluster }}"
          description: Its names answer SERVFAIL. The log says why.

      # The highest of the hubs, so that one which is behind raises no alarm. A service that has
      # crashed has both series, at 0. One whose instances are all skipped, as for want of an
      # address, has an alert further down.
      - alert: NomadDNSServiceDown
        expr: >-
          max by (job, cluster, namespace, service) (coredns_nomad_service_instances{state="healthy"}) == 0
          and on (job, cluster, namespace, service) coredns_nomad_service_instances{state="unhealthy"}
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Service {{ $labels.service }} in namespace {{ $labels.namespace }} has no healthy instance"
          description: The status page says why, and so does the command coredns services.

      # A dead server exports nothing, so the hubs tell of it.
      - alert: NomadDNSNodeWithoutDNS
        expr: max by (job, node) (coredns_nomad_peer_node_without_copy) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "Node {{ $labels.node }} has no working DNS"
          description: Its DNS server is missing, or no hub hears from it. nomad node status with that ID shows the allocation.

      - alert: NomadDNSFallback
        expr: coredns_corefile_fallback == 1
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} could not start its Corefile, and serves another"
          description: The start of its log has the mistake. Correct it and run the job again.

      - alert: NomadDNSOutOfMemory
        expr: max without (instance) (coredns_nomad_memory_exhausted) == 1
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "A DNS server has used up its memory for {{ $labels.part }}"
          description: The log says what is refused. Raise the job's variable memory.

      - alert: NomadDNSStale
        expr: coredns_nomad_data_age_seconds > 120 and ignoring (state) coredns_nomad_cluster_state{state="stale"} == 1
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has not followed cluster {{ $labels.cluster }} for {{ $value | humanizeDuration }}"
          description: It answers from the last known data. The log says why.

      # By the server block's zone: the plugin label names whichever plugin follows prometheus.
      # The plugin counts its own replies too, for a block that has no prometheus.
      - alert: NomadDNSServfail
        expr: >-
          sum by (job, instance, zone) (rate(coredns_dns_responses_total{rcode="SERVFAIL"}[5m]))
          / sum by (job, instance, zone) (rate(coredns_dns_responses_total[5m])) > 0.05
          and on (job, instance) coredns_nomad_services
          or label_replace(
          sum by (job, instance) (rate(coredns_nomad_responses_total{rcode="SERVFAIL"}[5m]))
          / sum by (job, instance) (rate(coredns_nomad_responses_total[5m])) > 0.05,
          "zone", "nomad.", "", "")
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} answers {{ $value | humanizePercentage }} of the queries in zone {{ $labels.zone }} with SERVFAIL"
          description: dig shows the reason as an extended error. It is often a namespace that the token cannot read.

      # A token with few rights meets denied and no_index in normal running.
      - alert: NomadDNSRequestsFailing
        expr: >-
          sum without (endpoint, result) (rate(coredns_nomad_api_requests_total{result!~"ok|canceled|denied|no_index"}[10m]))
          / sum without (endpoint, result) (rate(coredns_nomad_api_requests_total[10m])) > 0.25
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests from {{ $labels.instance }} to cluster {{ $labels.cluster }} fail"
          description: Changes may show late. The metric's result label says how they fail.

      - alert: NomadDNSInstancesSkipped
        expr: max by (job, cluster) (coredns_nomad_instances{state="skipped"}) > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "Cluster {{ $labels.cluster }} has registrations that DNS cannot serve: {{ $value }}"
          description: The log names each service and what is wrong with it.

      - alert: NomadDNSHostnamesUnresolved
        expr: sum without (state) (coredns_nomad_hostnames{state=~"unresolved|over_limit"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has registered hostnames that it has not resolved: {{ $value }}"
          description: Their instances are missing from A and AAAA answers. Check the resolvers option.

      - alert: NomadDNSHealthResultsOld
        expr: coredns_nomad_health_oldest_result_seconds > 60
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Check results on {{ $labels.instance }} are up to {{ $value | humanizeDuration }} old"
          description: Failing instances stay in answers that long. Raise the health option's RATE, or use peers with local_node.

      # One dead node among those that a hub polls for stays below half.
      - alert: NomadDNSChecksUnreadable
        expr: coredns_nomad_health_unreadable_allocations > coredns_nomad_health_allocations / 2
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot read the checks of {{ $value }} allocations"
          description: Their instances are served whatever their health. The log says why, often the token or the agent's address.

      - alert: NomadDNSHealthPollsFailing
        expr: rate(coredns_nomad_health_poll_failures_total[5m]) / rate(coredns_nomad_health_polls_total[5m]) > 0.25
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value | humanizePercentage }} of the check polls from {{ $labels.instance }} fail"
          description: Instances keep their last result, unless the DNS server of their node can run their checks itself.

      - alert: NomadDNSNotCapturing
        expr: coredns_nomad_capture_state{state="active"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not get the look-ups of its tasks"
          description: They resolve outside names only. The log has the cause, which is most often the node's firewall.

      - alert: NomadDNSVirtualRulesFailing
        expr: coredns_nomad_virtual_rules_failing > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot write the rules of virtual addresses"
          description: Connections from that node go to the instances of the last write, or nowhere. The log has the cause.

      - alert: NomadDNSVirtualAddressMissing
        expr: max without (instance, state) (coredns_nomad_virtual_services{state="no_address"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Services for which the range has no virtual address: {{ $value }}"
          description: The log names them. Give the option virtual a larger range.

      - alert: NomadDNSVirtualMappingsUnread
        expr: coredns_nomad_virtual_unread_allocations > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has not read the port mapping of some of its allocations: {{ $value }}"
          description: Their virtual addresses may refuse clients on the same node. The log has the cause.

      - alert: NomadDNSPublishFailing
        expr: coredns_nomad_publish_error == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot publish in {{ $labels.zone }}"
          description: If no server can, other clusters will drop this one's addresses after expire. The log has the cause.

      - alert: NomadDNSNameNotPublished
        expr: max by (zone, owner, state) (coredns_nomad_publish_names{state=~"foreign|contested|refused|unreadable|rejected"}) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.owner }} has {{ $labels.state }} names in {{ $labels.zone }}: {{ $value }}"
          description: The metric coredns_nomad_publish_failed_name lists them, and the log says why.

      - alert: NomadDNSPeerWithoutHub
        expr: sum without (role) (coredns_nomad_peer_role{role=~"alone|searching"}) > 0 and coredns_nomad_peer_copies > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is in touch with none of its peers"
          description: It watches Nomad itself, and gets no verdicts from other nodes. Check the secret, and that the peers' ports are open.

      - alert: NomadDNSPeerLagging
        expr: coredns_nomad_peer_lag_seconds * ignoring (hub) group_left (hub) coredns_nomad_peer_hub_info > 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} behind its hub at {{ $labels.hub }}"
          description: Changes show that late. Check the CPU of both, and the network between them.

      - alert: NomadDNSPeersDropped
        expr: sum by (job, reason) (rate(coredns_nomad_peer_dropped_total[5m])) > 0
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "Servers keep dropping their peers for the reason {{ $labels.reason }}"
          description: The log names the peer and the fault. An update that is under way can cause version and selection.
