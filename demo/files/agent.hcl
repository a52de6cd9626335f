# Added to "nomad agent -dev": talk to nothing but loopback, and run only raw_exec.
name                 = "demo"
disable_update_check = true
log_level            = "WARN"

consul {
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}

client {
  cpu_total_compute = 10000 # Nomad cannot detect it on every machine
  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }
}

plugin "docker" {
  config {
    endpoint = "unix:///nonexistent/docker.sock"
  }
}
