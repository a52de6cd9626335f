# DNS for Nomad's services, on every node. docs/system-job.md explains it.
#
#   nomad acl policy apply -namespace default -job coredns coredns deploy/system.policy.hcl
#   nomad job run deploy/system.nomad.hcl

# What to run

variable "driver" {
  description = "raw_exec or exec, which run the binary, or docker, which runs the image."
  default     = "raw_exec"
}

variable "binary" {
  description = "Where each node has the coredns program."
  default     = "/usr/local/bin/coredns"
}

variable "artifact" {
  description = "In place of binary: the URL of the program, or of an archive from make dist."
  default     = ""
}

variable "checksum" {
  description = "The artifact's, as sha256:HEX. Or one for each architecture, as amd64=sha256:HEX arm64=sha256:HEX."
  default     = ""
}

variable "image" {
  description = "An image made from the Dockerfile, for the docker driver."
  default     = ""
}

variable "memory" {
  description = "The task's memory, in MiB."
  default     = 256
}

variable "max_parallel" {
  description = "How many nodes an update takes at once."
  default     = 1
}

# Who may ask, and where

variable "host_network" {
  description = "The Nomad host network to listen on, in place of the node's default address."
  default     = ""
}

variable "port" {
  description = "The DNS port. resolv.conf cannot name any but 53."
  default     = 53
}

variable "bind" {
  description = "The addresses to listen on. They may hold Nomad's runtime variables. Default: the node's, and 127.0.0.1 if that is free."
  type        = list(string)
  default     = null
}

variable "allow" {
  description = "The networks that may ask. All others are refused."
  type        = list(string)
  default     = ["127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "100.64.0.0/10", "::1/128", "fc00::/7", "fe80::/10"]
}

# What to answer

variable "upstreams" {
  description = "The resolvers for names outside Nomad, in order, as IP or IP:PORT. Default: those that each node uses."
  type        = list(string)
  default     = null
}

variable "capture" {
  description = "Answer what nodes and tasks send to upstreams, and db in the asker's namespace. Default: on with raw_exec."
  type        = bool
  default     = null
}

variable "host_namespace" {
  description = "The namespace of short names for the node itself, and for all tasks on its network."
  default     = ""
}

variable "forward" {
  description = "For particular zones, the resolvers to ask in place of upstreams."
  type        = map(list(string))
  default     = {}
}

variable "health" {
  description = "Withhold instances whose checks do not pass."
  default     = true
}

variable "agent" {
  description = "Read checks through the node's agent at this URL, such as http://127.0.0.1:4646. With ACLs, put agent_token in the Nomad variable nomad/jobs/coredns."
  default     = ""
}

variable "agent_options" {
  description = "More lines for the local_node block, such as \"tls CERT KEY CA\"."
  type        = list(string)
  default     = []
}

variable "consul_domain" {
  description = "Also serve Consul's names in this domain, usually consul, with all namespaces merged."
  default     = ""
}

variable "consul_agent" {
  description = "The DNS port of Consul's agent, as IP:PORT. It gets the names in consul_domain that Nomad lacks."
  default     = ""
}

variable "hosts" {
  description = "The address of each name that runs outside Nomad."
  type        = map(string)
  default     = {}
}

variable "virtual" {
  description = "Give each service an address on which any port leads to it. Default: on with raw_exec."
  type        = bool
  default     = null
}

variable "virtual_range" {
  description = "Where virtual addresses come from."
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

variable "log_queries" {
  description = "Log each query."
  default     = false
}

variable "corefile" {
  description = "More server blocks. Each gets the job's addresses, port and allow, unless it has its own."
  default     = ""
}

locals {
  resolvers    = flatten([var.upstreams == null ? [] : var.upstreams, values(var.forward), compact([var.consul_agent])])
  names        = concat(keys(var.hosts), keys(var.forward), compact([var.consul_domain]))
  checksums    = { for entry in compact(split(" ", var.checksum)) : regex_replace(entry, "^(\\w+)=.*|.*", "$1") => regex_replace(entry, "^\\w+=", "") }
  capabilities = var.virtual == true || var.capture == true ? ["net_admin"] : []
  fixed        = compact(["node_names", "peers", "local_node", var.virtual == true ? "virtual" : "", var.consul_agent != "" ? "fallthrough" : ""])

  # A variable's validation can neither quote an entry nor look at another variable. So
  # each mistake is opened as a file, which fails with its text in the error.
  mistakes = [for mistake in compact(flatten([
    contains(["raw_exec", "exec", "docker"], var.driver) ? "" : "The driver is '${var.driver}', and must be raw_exec, exec or docker",
    var.driver == "docker" && var.image == "" ? "The docker driver needs the variable image" : "",
    var.driver == "docker" && var.artifact != "" ? "The docker driver takes an image, and no artifact" : "",
    var.artifact != "" && var.checksum == "" ? "An artifact needs the variable checksum" : "",
    var.memory < 128 ? "The memory is ${var.memory}, and must be at least 128" : "",
    var.max_parallel < 1 ? "The max_parallel is ${var.max_parallel}, and must be at least 1" : "",
    try(length(var.bind), 1) == 0 ? "In bind, name at least one address" : "",
    length(var.allow) == 0 ? "In allow, name at least one network" : "",
    var.consul_agent != "" && var.consul_domain == "" ? "A consul_agent needs the variable consul_domain" : "",
    regex_replace(var.consul_agent, "^([\\d.]+|\\[.+\\]):\\d+$", "") == "" ? "" : "The consul_agent is '${var.consul_agent}', and must be IP:PORT",
    can(cidrnetmask(var.virtual_range)) ? "" : "The virtual_range is '${var.virtual_range}', and must be an IPv4 network",
    [for arch, sum in local.checksums : "In checksum, '${arch}' is no architecture such as amd64 or arm64" if !contains(["", "386", "amd64", "arm", "arm64", "ppc64le", "riscv64", "s390x"], arch)],
    [for sum in local.checksums : "The checksum '${sum}' must be sha256: and 64 digits" if regex_replace("${sum} ", "^(?i)(md5:[0-9a-f]{32}|sha1:[0-9a-f]{40}|sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}|file:.+) $", "") != ""],
    [for net in var.allow : "In allow, '${net}' is no network or IP address" if !can(try(cidrhost(net, 0), cidrhost("${net}/32", 0)))],
    [for ip in var.hosts : "In hosts, '${ip}' is no IP address" if !can(cidrhost("${ip}/32", 0))],
    [for zone, list in var.forward : "In forward, '${zone}' has no resolver" if length(list) == 0],
    [for r in local.resolvers : "The resolver '${r}' must be IP or IP:PORT" if !can(cidrhost("${regex_replace(r, "^(?:([\\d.]+)|\\[(.+)\\]):\\d+$", "$1$2")}/32", 0))],
    [for name in local.names : "In hosts, forward or consul_domain, '${name}' is no DNS name" if regex_replace("${name} ", "^([\\w-]{1,63}\\.)*[\\w-]{1,63}\\.? $", "") != ""],
    [for line in var.options : "The job sets this itself, so leave it out of options: ${line}" if contains(local.fixed, lower(regex_replace(line, "(?s)^\\s*(\\S*).*", "$1")))],
  ])) : file(mistake)]

  # The program builds its Corefile from all the other variables.
  for_nomad = ["binary", "artifact", "checksum", "image", "memory", "max_parallel", "host_network", "bind"]

  # Nomad stops a node's DNS before it tries the next program. If that cannot run, the last good one serves on.
  launcher = <<-SH
    case $("$0" "$@" -version) in CoreDNS-*) exec "$0" "$@" ;; esac
    export COREDNS_FALLBACK_CAUSE="$0 is missing, damaged, or older than the job"
    echo "$COREDNS_FALLBACK_CAUSE" >&2
    [ -O "$COREDNS_LAST_PROGRAM" ] || COREDNS_LAST_PROGRAM=/usr/local/bin/coredns
    exec "$COREDNS_LAST_PROGRAM" -dns.port "$NOMAD_PORT_dns" -conf "$COREDNS_LAST_GOOD"
  SH
  launched = var.driver != "docker" && var.artifact == ""

  # An archive from make dist unpacks to a directory of its own name.
  command = local.launched ? "/bin/sh" : "program/${regex_replace(basename(split("?", var.artifact)[0]), "\\.tar\\.gz$", "/coredns")}"
  args    = concat(local.launched ? ["-c", replace(local.launcher, "\r", ""), var.binary] : [], ["-dns.port", "${var.port}", "-nomad-job", "${NOMAD_TASK_DIR}/job.json"])
}

job "coredns" {
  type        = "system"
  datacenters = ["*"]
  node_pool   = "all"
  priority    = 90 # Above the jobs that depend on it, so that they never preempt it.

  constraint {
    attribute = "${attr.kernel.name}"
    value     = "linux"
  }

  # Otherwise an update that fits no node would stop them all: each stop frees memory, so Nomad tries the next.
  constraint {
    attribute = "${attr.memory.totalbytes}"
    operator  = ">"
    value     = var.memory * 1024 * 1024
  }

  # A node that has fallen back holds the deployment until the job is run again, which spares it Nomad's
  # trouble with failed ones. A download has nothing to fall back on, so it must be reverted in time.
  update {
    max_parallel      = var.max_parallel
    min_healthy_time  = "3s"
    healthy_deadline  = local.launched ? "8760h" : "50s"
    progress_deadline = "0s"
    auto_revert       = true
  }

  group "coredns" {
    network {
      mode = "host"
      dynamic "port" {
        for_each = { dns = var.port, peer = 0, ready = 0, metrics = 0, status = 0 }
        labels   = [port.key]
        content {
          static       = port.value
          host_network = var.host_network
        }
      }
    }

    # Hands the state file and all that was last good to the allocation that replaces this one.
    ephemeral_disk { sticky = true }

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
          args    = local.args
        }
      }

      dynamic "config" {
        for_each = var.driver == "exec" ? [1] : []
        content {
          command  = local.command
          args     = local.args
          cap_add  = local.capabilities
          pid_mode = var.capture == true ? "host" : ""
        }
      }

      dynamic "config" {
        for_each = var.driver == "docker" ? [1] : []
        content {
          image        = var.image
          args         = local.args
          cap_add      = local.capabilities
          pid_mode     = var.capture == true ? "host" : ""
          network_mode = "host"
        }
      }

      # On each architecture, its own checksum gets the one name that the artifact reads.
      meta = { for own, sum in local.checksums : join("_", concat(["checksum"], [for arch in keys(local.checksums) : arch == own && own != "" ? "${attr.cpu.arch}" : arch])) => sum }

      dynamic "artifact" {
        for_each = compact([var.artifact])
        content {
          source      = artifact.value
          destination = "program" # In local, every release would stay for ever.
          options {
            checksum = "$${NOMAD_META_checksum_${join("_", keys(local.checksums))}}"
          }
        }
      }

      identity { file = true }

      env {
        NODE_ID              = "${node.unique.id}"
        BIND                 = join(" ", var.bind == null ? ["$${NOMAD_IP_dns}"] : var.bind)
        BIND_IF_FREE         = var.bind == null ? "127.0.0.1" : ""
        COREDNS_MEMORY       = var.memory
        COREDNS_LAST_PROGRAM = local.launched ? "${NOMAD_ALLOC_DIR}/data/coredns.${var.driver}" : ""
        COREDNS_LAST_GOOD    = "${NOMAD_ALLOC_DIR}/data/Corefile.good"
        COREDNS_LAST_RESORT  = "${NOMAD_TASK_DIR}/Corefile.outside"

        GOMAXPROCS = "1" # A query costs less on one thread, and a flood takes no more than one core.
      }

      # The template has no action, since jsonencode escapes its delimiter. One that
      # asked Nomad would keep the task from starting while the servers are down.
      template {
        destination    = "local/job.json"
        change_mode    = "noop"
        left_delimiter = "<<"
        data           = jsonencode({ for name, value in var : name => value if !contains(local.for_nomad, name) })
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

      dynamic "service" {
        for_each = ["peer", "metrics"]
        content {
          provider = "nomad"
          name     = "coredns-${service.value}"
          port     = service.value
        }
      }

      resources {
        cpu    = 100
        memory = var.memory
      }
    }
  }
}
