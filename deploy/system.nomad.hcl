# DNS for Nomad's services, on every node. docs/system-job.md explains it.
#
#   nomad acl policy apply -namespace default -job coredns coredns deploy/system.policy.hcl
#   nomad job run -var 'upstreams=["10.0.0.2"]' deploy/system.nomad.hcl

# What to run

variable "driver" {
  description = "raw_exec or exec, which run the binary, or docker, which runs the image."
  type        = string
  default     = "raw_exec"

  validation {
    condition     = contains(["raw_exec", "exec", "docker"], var.driver)
    error_message = "The driver is raw_exec, exec or docker."
  }
}

variable "binary" {
  description = "Where each node has the coredns program."
  type        = string
  default     = "/usr/local/bin/coredns"
}

variable "artifact" {
  description = "In place of binary: the URL of the program, or of an archive from make dist."
  type        = string
  default     = ""
}

variable "checksum" {
  description = "The artifact's, as sha256:HEX."
  type        = string
  default     = ""
}

variable "image" {
  description = "An image made from the Dockerfile, for the docker driver."
  type        = string
  default     = ""
}

# Who may ask, and where

variable "port" {
  description = "The DNS port. resolv.conf cannot name any but 53."
  type        = number
  default     = 53
}

variable "bind" {
  description = "The addresses to listen on. They may hold Nomad's runtime variables."
  type        = list(string)
  default     = ["127.0.0.1", "$${NOMAD_IP_dns}"]

  validation {
    condition     = length(var.bind) > 0
    error_message = "Name at least one address."
  }
}

variable "allow" {
  description = "The networks that may ask. All others are refused."
  type        = list(string)
  default = [
    "127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "100.64.0.0/10",
    "::1/128", "fc00::/7", "fe80::/10",
  ]

  validation {
    condition     = length(var.allow) > 0 && can([for net in var.allow : try(cidrhost(net, 0), cidrhost("${net}/32", 0))])
    error_message = "Name at least one network, each as IP/BITS or IP."
  }
}

# What to answer

variable "upstreams" {
  description = "The resolvers for names outside Nomad, as IP or IP:PORT. With none, such names are refused."
  type        = list(string)
  default     = []

  validation {
    condition     = can([for upstream in var.upstreams : cidrhost("${regex_replace(upstream, "^(?:([\\d.]+)|\\[(.+)\\]):\\d+$", "$1$2")}/32", 0)])
    error_message = "Give each as IP or IP:PORT. A node's resolv.conf may point back at this job, which would loop."
  }
}

variable "health" {
  description = "Withhold instances whose checks do not pass."
  type        = bool
  default     = true
}

variable "agent" {
  description = "Read checks through the node's agent at this URL, such as http://127.0.0.1:4646. With ACLs, put agent_token in the Nomad variable nomad/jobs/coredns."
  type        = string
  default     = ""
}

variable "agent_options" {
  description = "More lines for the local_node block, such as \"tls CERT KEY CA\"."
  type        = list(string)
  default     = []
}

variable "consul_domain" {
  description = "Also serve Consul's names in this domain, usually consul, with all namespaces merged."
  type        = string
  default     = ""

  validation {
    condition     = regex_replace(var.consul_domain, "^([\\w-]+\\.?)+$", "") == ""
    error_message = "Give one DNS name, such as consul."
  }
}

variable "consul_agent" {
  description = "The DNS port of Consul's agent, as IP:PORT. It gets the names in consul_domain that Nomad lacks."
  type        = string
  default     = ""

  validation {
    condition     = var.consul_agent == "" || can(cidrhost("${regex_replace(var.consul_agent, "^(?:([\\d.]+)|\\[(.+)\\]):\\d+$|.+", "$1$2")}/32", 0))
    error_message = "Give it as IP:PORT, such as 127.0.0.1:8600."
  }
}

variable "hosts" {
  description = "The address of each name that runs outside Nomad."
  type        = map(string)
  default     = {}

  validation {
    condition     = can([for ip in var.hosts : cidrhost("${ip}/32", 0)]) && join("", [for name in keys(var.hosts) : regex_replace("${name} ", "^([\\w-]{1,63}\\.)*[\\w-]{1,63}\\.? $", "")]) == ""
    error_message = "Map each DNS name to one IP address."
  }
}

variable "virtual" {
  description = "Give each service an address on which any port leads to it. With exec or docker, the driver's allow_caps must hold net_admin."
  type        = bool
  default     = false
}

variable "virtual_range" {
  description = "Where virtual addresses come from."
  type        = string
  default     = "244.0.0.0/6"
}

variable "publish" {
  description = "For each outside zone, the lines of its publish block. Put publish_key in the Nomad variable nomad/jobs/coredns."
  type        = map(list(string))
  default     = {}
}

variable "options" {
  description = "More lines for the plugin's block, such as \"ttl 30\"."
  type        = list(string)
  default     = []
}

locals {
  # A variable's validation cannot look at another, so these fail with their message in the error.
  # No other local may use them, or Nomad would sometimes show only that one's error.
  image    = var.driver == "docker" && var.image == "" ? file("The docker driver needs -var image") : var.image
  checksum = var.artifact != "" && var.checksum == "" ? file("An artifact needs -var checksum") : var.checksum
  artifact = var.artifact != "" && var.driver == "docker" ? file("The docker driver takes an image, and no artifact") : var.artifact
  consul   = var.consul_agent != "" && var.consul_domain == "" ? file("A consul_agent needs -var consul_domain") : var.consul_agent

  # An archive from make dist unpacks to a directory of its own name.
  download = regex_replace(basename(split("?", var.artifact)[0]), "\\.tar\\.gz$", "/coredns")
  command  = var.artifact == "" ? var.binary : "local/${local.download}"

  # The options as lists of words, without those inside blocks.
  outer_lines = split("\n", regex_replace(join("\n", var.options), "(?s)\\{\\s.*?\\s\\}", ""))
  options     = [for line in local.outer_lines : split(" ", regex_replace(trimspace(line), "\\s+", " "))]

  # The same option in var.options replaces one of these.
  defaults = {
    "token_file"    = "{$NOMAD_SECRETS_DIR}/nomad_token"
    "state"         = "{$NOMAD_ALLOC_DIR}/data/nomad.state"
    "locality near" = "node={$NODE_ID} {$NOMAD_DC} home"
    "explain"       = "127.0.0.0/8 ::1/128"
    "health"        = var.health ? "" : null
    "resolvers"     = length(var.upstreams) > 0 ? join(" ", var.upstreams) : null
  }
  given = flatten([for words in local.options : [regex_replace(lower(words[0]), "^token$", "token_file"), lower(join(" ", chunklist(words, 2)[0]))]])

  # These may appear once, and cannot be replaced.
  fixed   = compact(["node_names", "peers", "local_node", var.virtual ? "virtual" : "", var.consul_agent != "" ? "fallthrough" : ""])
  clashes = [for option in local.fixed : file("The job sets ${option} itself, so leave it out of options") if contains(local.given, option)]

  # If Corefile fails and the node has served no other, it serves Corefile.plain.
  # That has none of the options, but for those that decide what a name means.
  # If one of those is the mistake, Corefile.outside still resolves all but Nomad's names.
  meaning = ["default_namespace", "namespaces", "filter", "region", "consul_zone"]
  corefiles = {
    "Corefile"         = { nomad = true, full = true, replaced = local.given, options = var.options }
    "Corefile.plain"   = { nomad = true, full = false, replaced = [], options = [for words in local.options : join(" ", words) if contains(local.meaning, lower(words[0]))] }
    "Corefile.outside" = { nomad = false, full = false, replaced = [], options = [] }
  }

  consul_domain = lower(trimsuffix(var.consul_domain, "."))
  consul_zones  = [for words in local.options : lower(trimsuffix(words[1], ".")) if lower(words[0]) == "consul_zone"]
  zones         = distinct(compact(concat(["nomad", local.consul_domain], local.consul_zones)))
  host_names    = [for name in keys(var.hosts) : "${lower(trimsuffix(name, "."))}."]

  secrets = compact([var.agent != "" ? "agent_token" : "", length(var.publish) > 0 ? "publish_key" : ""])
}

job "coredns" {
  type        = "system"
  datacenters = ["*"]
  node_pool   = "all"
  priority    = 90 # Above the jobs that depend on it, so that they never preempt it.

  # A server that is not ready holds the deployment at its node until the job is run again.
  # It has no deadline in practice, because Nomad 1.11 makes no further deployment of a
  # system job after one has failed. Only a task that cannot start fails it, and is reverted.
  update {
    max_parallel      = 1
    min_healthy_time  = "3s"
    healthy_deadline  = "8760h"
    progress_deadline = "0s"
    auto_revert       = true
  }

  group "coredns" {
    network {
      mode = "host"
      port "dns" {
        static = var.port
      }
      port "peer" {}
      port "ready" {}
      port "metrics" {}
    }

    # Hands the state file and the last good Corefile to the allocation that replaces this one.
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
        for_each = var.driver == "raw_exec" ? [1] : []
        content {
          command = local.command
          args    = ["-conf", "${NOMAD_TASK_DIR}/Corefile"]
        }
      }

      dynamic "config" {
        for_each = var.driver == "exec" ? [1] : []
        content {
          command = local.command
          args    = ["-conf", "${NOMAD_TASK_DIR}/Corefile"]
          cap_add = var.virtual ? ["net_admin"] : []
        }
      }

      dynamic "config" {
        for_each = var.driver == "docker" ? [1] : []
        content {
          image        = local.image
          args         = ["-conf", "${NOMAD_TASK_DIR}/Corefile"]
          cap_add      = var.virtual ? ["net_admin"] : []
          network_mode = "host"
        }
      }

      dynamic "artifact" {
        for_each = compact([local.artifact])
        content {
          source = artifact.value
          options {
            checksum = local.checksum
          }
        }
      }

      identity {
        file = true
      }

      env {
        NODE_ID = "${node.unique.id}"
        BIND    = join(" ", var.bind)

        COREDNS_LAST_GOOD   = "${NOMAD_ALLOC_DIR}/data/Corefile.good"
        COREDNS_LAST_RESORT = "${NOMAD_TASK_DIR}/Corefile.plain:${NOMAD_TASK_DIR}/Corefile.outside"

        # Fewer collections for more memory, up to a limit below the task's.
        GOGC       = "400"
        GOMEMLIMIT = "168MiB"
        # A query costs less on one thread, and a flood takes no more than one core.
        GOMAXPROCS = "1"
      }

      # The template asks Nomad nothing. One that did would keep the task from starting
      # while the servers are down. Its one action, in bind, drops an address that is named twice.
      dynamic "template" {
        for_each = local.corefiles
        iterator = file
        content {
          destination = "local/${file.key}"
          change_mode = "noop"
          data        = <<-COREFILE
            (listen) {
                bind {{ env "BIND" | split " " | sprig_uniq | sprig_join " " }}
                errors {
                    consolidate 1m ".*"
                }
            }

            (allow) {
                acl {
                    allow net ${join(" ", var.allow)}
                    block
                }
            }

            ${join(" ", formatlist("%s:%d", local.zones, var.port))} {
                import listen
                ready {$NOMAD_ADDR_ready}
                ${file.value.full ? "" : "fallback"}

                %{if file.value.nomad}
                nomad nomad {
                    allow ${join(" ", var.allow)}
                    address unix://{$NOMAD_SECRETS_DIR}/api.sock
                    node_names

                    peers coredns-peer {
                        listen {$NOMAD_ADDR_peer}
                        key_variable nomad/jobs/coredns/peers
                        key_file {$NOMAD_ALLOC_DIR}/data/peers.key
                    }

                    %{if var.agent != "" && file.value.full}
                    local_node {$NODE_ID} {
                        address ${var.agent}
                        token_file {$NOMAD_ALLOC_DIR}/data/agent_token
                        ${join("\n", var.agent_options)}
                    }
                    %{else}
                    local_node {$NODE_ID}
                    %{endif}

                    ${local.consul_domain == "" || contains(local.consul_zones, local.consul_domain) ? "" : "consul_zone ${local.consul_domain} *"}
                    ${var.consul_agent != "" ? "fallthrough ${local.consul_domain}" : ""}
                    ${var.virtual && file.value.full ? "virtual ${var.virtual_range}" : ""}

                    %{for zone, lines in file.value.full ? var.publish : {}}
                    publish ${zone} {
                        key {$NOMAD_ALLOC_DIR}/data/publish_key
                        ${join("\n", lines)}
                    }
                    %{endfor}

                    %{for option, value in local.defaults}
                    ${value == null || contains(file.value.replaced, option) ? "" : "${option} ${value}"}
                    %{endfor}
                    ${join("\n", file.value.options)}
                }

                %{if var.consul_agent != ""}
                forward ${local.consul_domain} ${local.consul} {
                    max_concurrent 1000
                }
                %{endif}
                %{endif}
            }

            %{if length(var.hosts) > 0}
            ${join(" ", formatlist("%s:%d", local.host_names, var.port))} {
                import listen
                import allow
                # Names below these go on to the other blocks.
                view hosts {
                    expr name() in ['${join("', '", local.host_names)}']
                }
                hosts /dev/null {
                    ${join("\n", formatlist("%s %s", values(var.hosts), local.host_names))}
                    ttl 30
                    reload 0
                }
            }
            %{endif}

            .:${var.port} {
                import listen
                prometheus {$NOMAD_ADDR_metrics}
                %{if length(var.upstreams) > 0}
                import allow
                cache 30
                ${file.value.full ? "loop" : ""}
                # Each query that waits for a silent upstream holds memory.
                forward . ${join(" ", var.upstreams)} {
                    max_concurrent 1000
                }
                %{else}
                acl {
                    block
                }
                %{endif}
            }
          COREFILE
        }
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
          path     = "/ready"
          interval = "3s"
          timeout  = "2s"
        }
      }

      service {
        provider = "nomad"
        name     = "coredns-peer"
        port     = "peer"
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

    # Copies secrets from the job's Nomad variable to files. It runs after DNS has
    # started and then ends, so DNS never waits for the servers or fails with them.
    dynamic "task" {
      for_each = length(local.secrets) > 0 ? [1] : []
      labels   = ["secrets"]
      content {
        driver = var.driver

        lifecycle {
          hook = "poststart"
        }

        dynamic "config" {
          for_each = var.driver == "docker" ? [] : [1]
          content {
            command = "/bin/true"
          }
        }

        dynamic "config" {
          for_each = var.driver == "docker" ? [1] : []
          content {
            image        = local.image
            args         = ["-version"]
            network_mode = "none"
          }
        }

        dynamic "template" {
          for_each = local.secrets
          content {
            destination = "../alloc/data/${template.value}"
            change_mode = "noop"
            perms       = "600"
            uid         = var.driver == "exec" ? 65534 : null # nobody
            data        = <<-SECRET
              {{ if nomadVarExists "nomad/jobs/coredns" }}{{ with nomadVar "nomad/jobs/coredns" }}{{ .${template.value}.Value }}{{ end }}{{ end }}
            SECRET
          }
        }

        resources {
          cpu    = 10
          memory = 64
        }
      }
    }
  }
}
