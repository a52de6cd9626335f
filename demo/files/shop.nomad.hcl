# Three services in the namespace "shop". No instance of "checkout" passes its check.

variable "program" {
  type = string
}

job "shop" {
  namespace   = "shop"
  datacenters = ["dc1"]

  # No deployment: it would wait for checkout for ever.
  update {
    max_parallel = 0
  }

  group "shop" {
    count = 2

    network {
      port "http" {}
      port "unserved" {}
    }

    dynamic "service" {
      for_each = { cart = "http", search = "http", checkout = "unserved" }

      content {
        provider = "nomad"
        name     = service.key
        port     = service.value

        check {
          name     = "${service.key}-ready"
          type     = "http"
          path     = "/"
          interval = "1s"
          timeout  = "1s"
        }
      }
    }

    task "server" {
      driver = "raw_exec"

      config {
        command = var.program
        args    = ["serve", "${NOMAD_ADDR_http}", "200"]
      }

      resources {
        cpu    = 10
        memory = 64
      }
    }
  }
}
