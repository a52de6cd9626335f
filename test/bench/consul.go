package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// Without the TXT records of node metadata, Consul's SRV reply holds what the others' do.
const consulConfig = `
node_name            = "bench"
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

// consul is a dev agent: one server with its catalog in memory.
type consul struct {
	server
	url string
}

// catalogEntry is the body of a request to register or deregister an instance.
type catalogEntry struct {
	Node, Address string
	ServiceID     string          `json:",omitempty"`
	Service       *catalogService `json:",omitempty"`
}

type catalogService struct {
	Service, Address string
	Port             uint16
	Tags             []string
}

func (b *bench) startConsul(services []service) consul {
	port := rig.Ports(b, 4)
	process := rig.NewProcess(b, rig.Tool(b, "consul"), "agent", "-dev", "-config-file", "agent.hcl")
	rig.WriteFile(b, process.Dir, "agent.hcl", fmt.Sprintf(consulConfig, port, port+1, port+2, port+3))
	process.Start(b)
	c := consul{server{Process: process, address: rig.Loopback(port)}, "http://" + rig.Loopback(port+1)}
	for _, s := range services {
		for i, instance := range s.instances {
			entry := consulNode(i)
			entry.Service = &catalogService{s.name, instance.Addr().String(), instance.Port(), []string{"http", "blue"}}
			process.WaitUntil(b, func() error { return c.put("register", entry) })
		}
	}
	return c
}

// consulNode returns the node that has a service's instance of that number.
func consulNode(instance int) catalogEntry {
	return catalogEntry{Node: fmt.Sprint("node-", instance), Address: fmt.Sprint("10.0.0.", instance+1)}
}

// remover returns the function that takes a service's first instance out of the catalog.
func (c consul) remover(s service) func() error {
	entry := consulNode(0)
	entry.ServiceID = s.name
	return func() error { return c.put("deregister", entry) }
}

func (c consul) put(action string, entry catalogEntry) error {
	body, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	request, err := http.NewRequest(http.MethodPut, c.url+"/v1/catalog/"+action, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if body, err = io.ReadAll(response.Body); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %q", request.URL, response.Status, body)
	}
	return err
}
