# Health checks for large clusters: a few nodes poll, and coredns.nomad.hcl on
# every node forwards to them. docs/internals/job.md explains it.
#
#   nomad node meta apply -node-id NODE dns_poller=true    (on two or three nodes)
#   nomad acl policy apply -namespace default -job coredns-pollers coredns-pollers deploy/coredns.policy.hcl
#   nomad job run deploy/coredns-pollers.nomad.hcl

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
  description = "The DNS port, for the pollers variable of coredns.nomad.hcl."
  type        = number
  default     = 8653
}

variable "bind" {
  description = "The address to listen on. It may hold Nomad's runtime variables."
  type        = string
  default     = "$${NOMAD_IP_dns}"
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

variable "interval" {
  description = "How often each allocation's checks are read."
  type        = string
  default     = "5s"

  validation {
    condition     = var.interval != "" && regex_replace(var.interval, "^([0-9.]+(ms|s|m|h)?)+$", "") == ""
    error_message = "Give a duration, such as 5s."
  }
}

variable "rate" {
  description = "The most requests a second from each poller. It covers rate x interval allocations."
  type        = number
  default     = 200

  validation {
    condition     = var.rate >= 1 && var.rate <= 10000 && floor(var.rate) == var.rate
    error_message = "Give a whole number from 1 to 10000."
  }
}

variable "max_stale" {
  description = "When a poller that is cut off answers SERVFAIL, which sends nodes to the next. Use none if nodes do not watch, or an outage of the servers is one of DNS."
  type        = string
  default     = "1m"

  validation {
    condition     = var.max_stale != "" && regex_replace(var.max_stale, "^(none|([0-9.]+(ms|s|m|h)?)+)$", "") == ""
    error_message = "Give a duration, such as 1m, or none."
  }
}

variable "options" {
  description = "More lines for the plugin's block. Give the same as to coredns.nomad.hcl."
  type        = list(string)
  default     = []
}

locals {
  # A variable's validation cannot look at another, so this fails with its message in the error.
  image = var.driver == "docker" && var.image == "" ? file("The docker driver needs -var image") : var.image

  # The plugin takes each of these once, so the same option in var.options replaces it.
  defaults = {
    "token"     = "token_file {$NOMAD_SECRETS_DIR}/nomad_token"
    "state"     = "state {$NOMAD_ALLOC_DIR}/data/nomad.state"
    "health"    = "health ${var.interval} ${var.rate}"
    "max_stale" = var.max_stale == "none" ? "" : "max_stale ${var.max_stale}"

    # For nodes that do not watch. A poller cannot know what is near them.
    "locality near" = "locality near home"
  }
  outer_lines = split("\n", regex_replace(join("\n", var.options), "(?s)\\{\\s.*?\\s\\}", ""))
  given       = [for line in local.outer_lines : regex_replace(regex_replace(lower(trimspace(line)), "\\s+", " "), "^(token|locality \\S+|\\S+).*", "$1")]
  options     = concat([for option, line in local.defaults : line if !contains(local.given, option)], var.options)
}

# A system job on marked nodes, so that the pollers keep their addresses. To look
# them up would make every node's DNS depend on the servers.
job "coredns-pollers" {
  type        = "system"
  datacenters = ["*"]
  node_pool   = "all"
  priority    = 90

  constraint {
    attribute = "${meta.dns_poller}"
    value     = "true"
  }

  update {
    max_parallel     = 1
    min_healthy_time = "10s" # Time to poll everything before the next one stops.
  }

  group "poller" {
    network {
      mode = "host"
      port "dns" {
        static = var.port
      }
      port "ready" {}
      port "metrics" {}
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
        BIND = var.bind

        # Fewer collections for more memory, up to a limit below the task's.
        GOGC       = "400"
        GOMEMLIMIT = "168MiB"
      }

      template {
        destination   = "local/Corefile"
        change_mode   = "signal"
        change_signal = "SIGUSR1"
        data          = <<-COREFILE
          nomad:${var.port} {
              bind {$BIND}
              acl {
                  allow net ${join(" ", var.allow)}
                  block
              }
              prometheus {$NOMAD_ADDR_metrics}
              ready {$NOMAD_ADDR_ready}
              nomad {
                  address unix://{$NOMAD_SECRETS_DIR}/api.sock
                  ${join("\n        ", local.options)}
              }
          }
        COREFILE
      }

      service {
        provider = "nomad"
        name     = "coredns-poller"
        port     = "dns"

        check {
          type     = "http"
          port     = "ready"
          path     = "/ready"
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
        cpu    = 500
        memory = 256
      }
    }
  }
}
