# A CoreDNS server for each port, in a group named after it. A real cluster runs one
# on each node, with deploy/system.nomad.hcl.

variable "program" {
  type = string
}

variable "ports" {
  type = list(number)
}

job "dns" {
  datacenters = ["dc1"]

  # No deployment: Nomad scales no group while one is under way.
  update {
    max_parallel = 0
  }

  dynamic "group" {
    for_each = var.ports
    labels   = ["port-${group.value}"]

    content {
      network {
        port "dns" {
          static = group.value
        }
        port "peer" {}
        port "status" {}
      }

      service {
        provider = "nomad"
        name     = "coredns-peer"
        port     = "peer"
      }

      task "coredns" {
        driver = "raw_exec"

        config {
          command = var.program
          args    = ["-conf", "local/Corefile"]
        }

        template {
          destination = "local/Corefile"
          data        = file("Corefile")
        }

        env {
          NODE_ID = "${node.unique.id}"
        }

        resources {
          cpu    = 10
          memory = 256
        }
      }
    }
  }
}
