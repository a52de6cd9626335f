package rig

import "fmt"

// Without the TXT records of node metadata, Consul's SRV reply holds what ours does.
const consulConfig = `
node_name            = "agent"
bind_addr            = "127.0.0.1"
client_addr          = "127.0.0.1"
disable_update_check = true
log_level            = "err"
connect { enabled = false }
dns_config { enable_additional_node_meta_txt = false }
ports {
  dns      = %d
  http     = %d
  server   = %d
  serf_lan = %d
  serf_wan = -1
  grpc     = -1
}
`

// Consul is a dev agent, which is one server with its catalog in memory, and a client of its DNS port.
type Consul struct {
	*Process
	DNS
	URL string
}

// StartConsul does not wait for the agent to take requests.
func StartConsul(t T) *Consul {
	t.Helper()
	port := Ports(t, 4)
	process := NewProcess(t, Tool(t, "consul"), "agent", "-dev", "-config-file", "agent.hcl")
	WriteFile(t, process.Dir, "agent.hcl", fmt.Sprintf(consulConfig, port, port+1, port+2, port+3))
	process.Start(t)
	return &Consul{process, DNSAt(Loopback(port)), "http://" + Loopback(port+1)}
}
