# DNS for Nomad's services, on every node. docs/older-jobs.md explains it, and
# how to move to system.nomad.hcl.
#
#   nomad acl policy apply -namespace default -job coredns coredns deploy/coredns.policy.hcl
#   nomad job run -var 'upstreams=["10.0.0.2"]' deploy/coredns.nomad.hcl

variable "driver" {
  description = "raw_exec or exec, which run the binary, or docker, which runs the image."
  type        = string
  default     = "raw_exec"
}

variable "binary" {
  description = "Where each node has a CoreDNS with this plugin."
  type        = string
  default     = "/usr/local/bin/coredns"
}

variable "image" {
  description = "An image made from the Dockerfile, for the docker driver."
  type        = string
  default     = ""
}

variable "port" {
  description = "The DNS port. resolv.conf cannot name any but 53."
  type        = number
  default     = 53
}

variable "bind" {
  description = "The addresses to listen on. They may hold Nomad's runtime variables."
  type        = list(string)
  default     = ["127.0.0.1", "$${NOMAD_IP_dns}"]
}

variable "allow" {
  description = "The networks that may ask. All others are refused."
  type        = list(string)
  default     = ["127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1/128", "fc00::/7"]

  validation {
    condition     = length(var.allow) > 0
    error_message = "Name at least one network."
  }
}

variable "upstreams" {
  description = "The resolvers for names outside Nomad, as IP or IP:PORT. With none, such names are refused."
  type        = list(string)
  default     = []

  validation {
    condition     = regex_replace(join(" ", var.upstreams), "[][0-9A-Fa-f.: ]|%\\S+", "") == ""
    error_message = "Give each as IP or IP:PORT. A node's resolv.conf may point back at this job, which would loop."
  }
}

variable "health" {
  description = "Withhold instances whose checks do not pass. Every node then polls every allocation."
  type        = bool
  default     = false
}

variable "pollers" {
  description = "In place of health, for large clusters: each IP:PORT of coredns-pollers.nomad.hcl."
  type        = list(string)
  default     = []
}

variable "watch" {
  description = "With pollers, false makes nodes only forward, so that they cost the servers nothing. Run the pollers with max_stale=none then."
  type        = bool
  default     = true
}

variable "options" {
  description = "More lines for the plugin's block, such as \"ttl 30\" or \"import /etc/coredns/*.conf\"."
  type        = list(string)
  default     = []
}

locals {
  # A variable's validation cannot look at another, so this fails with its message in the error.
  image = var.driver == "docker" && var.image == "" ? file("The docker driver needs -var image") : var.image

  # The plugin takes each of these once, so the same option in var.options replaces it.
  defaults = {
    "token"         = "token_file {$NOMAD_SECRETS_DIR}/nomad_token"
    "state"         = "state {$NOMAD_ALLOC_DIR}/data/nomad.state"
    "locality near" = "locality near node={$NODE_ID} {$NOMAD_DC} home"
    "health"        = var.health ? "health" : ""
  }
  outer_lines = split("\n", regex_replace(join("\n", var.options), "(?s)\\{\\s.*?\\s\\}", ""))
  given       = [for line in local.outer_lines : regex_replace(regex_replace(lower(trimspace(line)), "\\s+", " "), "^(token|locality \\S+|\\S+).*", "$1")]
  options     = concat([for option, line in local.defaults : line if !contains(local.given, option)], var.options)

  watch = var.watch || length(var.pollers) == 0
  # The DNS query for the A record of coredns-ready.service.nomad.
  ready_query = "/dns-query?dns=AAAAAAABAAAAAAAADWNvcmVkbnMtcmVhZHkHc2VydmljZQVub21hZAAAAQAB"
}

job "coredns" {
  type        = "system"
  datacenters = ["*"]
  node_pool   = "all"
  priority    = 90 # Above the jobs that depend on it, so that they never preempt it.

  # A node that is not ready holds the deployment, and does not fail it: Nomad 1.11
  # makes no further deployment of a system job after one has failed.
  update {
    max_parallel      = 1
    min_healthy_time  = "2s"
    healthy_deadline  = "8760h"
    progress_deadline = "8761h"
  }

  group "coredns" {
    network {
      mode = "host"
      port "dns" {
        static = var.port
      }
      port "ready" {}
      port "metrics" {}
      port "own" {}    # The node's own records, behind the pollers.
      port "silent" {} # For the check of a node that does not watch.
    }

    # Hands the state file to the allocation that replaces this one.
    ephemeral_disk {
      sticky = true
    }

    # A system job is not rescheduled, so it must never give up.
    restart {
      mode     = "delay"
      attempts = 10
      interval = "1m"
      delay    = "2s"
    }

    task "coredns" {
      driver = var.driver

      dynamic "config" {
        for_each = var.driver == "docker" ? [] : [var.binary]
        content {
          command = config.value
          args    = ["-conf", "${NOMAD_TASK_DIR}/Corefile"]
        }
      }

      dynamic "config" {
        for_each = var.driver == "docker" ? [local.image] : []
        content {
          image        = config.value
          args         = ["-conf", "${NOMAD_TASK_DIR}/Corefile"]
          network_mode = "host"
        }
      }

      identity {
        file = true
      }

      env {
        NODE_ID = "${node.unique.id}"
        BIND    = join(" ", var.bind)
        POLLERS = join(" ", var.pollers)
        WATCH   = local.watch

        # Fewer collections for more memory, up to a limit below the task's.
        GOGC       = "400"
        GOMEMLIMIT = "168MiB"
      }

      # The template asks Nomad nothing. One that did would keep the task from
      # starting while the servers are down.
      template {
        destination   = "local/Corefile"
        change_mode   = "signal"
        change_signal = "SIGUSR1"
        data          = <<-COREFILE
          (listen) {
              bind{{ range env "BIND" | split " " | sprig_uniq }} {{ . }}{{ end }}
              acl {
                  allow net ${join(" ", var.allow)}
                  block
              }
              errors {
                  consolidate 1m ".*"
              }
              prometheus {$NOMAD_ADDR_metrics}
          }

          {{ $watch := env "WATCH" | parseBool -}}
          {{ with $pollers := env "POLLERS" | split " " -}}
          {{ $first := sprig_mod (env "NODE_ID" | sprig_adler32sum) (len $pollers) -}}
          (pollers) {
              # Nodes differ in the poller that they ask first. Their own records come last.
              forward . {{ range slice $pollers $first }}{{ . }} {{ end }}{{ range slice $pollers 0 $first }}{{ . }} {{ end }}{{ if $watch }}127.0.0.1:{$NOMAD_PORT_own} {{ end }}{
                  policy sequential
                  failover SERVFAIL REFUSED
                  read_timeout 500ms
                  max_fails 1
                  max_concurrent 1000
                  # Connecting to a poller that drops packets takes 30 s to fail.
                  prefer_udp
              }
          }

          nomad:${var.port} {
              import listen
          {{- if $watch }}
              # Only this node knows what is near it.
              forward near.nomad 127.0.0.1:{$NOMAD_PORT_own} {
                  max_concurrent 1000
              }
          {{- end }}
              import pollers
          }

          nomad:{$NOMAD_PORT_own} {
              bind 127.0.0.1
          {{- else -}}
          nomad:${var.port} {
              import listen
          {{- end }}
          {{- if $watch }}
              ready {$NOMAD_ADDR_ready}
              nomad {
                  address unix://{$NOMAD_SECRETS_DIR}/api.sock
                  ${length(var.upstreams) > 0 ? "resolvers ${join(" ", var.upstreams)}" : ""}
                  ${join("\n        ", local.options)}
              }
          }
          {{- else }}
              import pollers
          }

          # The node is ready if a poller answers. Nomad can ask only over HTTP, where even
          # SERVFAIL is a success, so a failure goes on to a port that lets the check time out.
          https://coredns-ready.service.nomad:{$NOMAD_PORT_ready} {
              bind {$NOMAD_IP_ready}
              forward . 127.0.0.1:{$NOMAD_PORT_own} {
                  next SERVFAIL REFUSED
                  read_timeout 5s
                  max_concurrent 100
              }
              forward . 127.0.0.1:{$NOMAD_PORT_silent} {
                  read_timeout 5s
                  max_fails 0
              }
          }

          .:{$NOMAD_PORT_silent} {
              bind 127.0.0.1
              acl {
                  drop
              }
          }
          {{- end }}

          %{if length(var.upstreams) > 0}
          .:${var.port} {
              import listen
              cache 30
              loop
              # Each query that waits for a silent upstream holds memory.
              forward . ${join(" ", var.upstreams)} {
                  max_concurrent 1000
              }
          }
          %{endif}
        COREFILE
      }

      # These belong to the task: a group's service that cannot be registered,
      # as when the agent restarts while the servers are down, fails the allocation.
      service {
        provider = "nomad"
        name     = "coredns"
        port     = "dns"

        check {
          type     = "http"
          port     = "ready"
          path     = local.watch ? "/ready" : local.ready_query
          interval = "3s"
          timeout  = "2s"
        }
      }

      service {
        provider = "nomad"
        name     = "coredns-metrics"
        port     = "metrics"
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
