package main

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	keyVariable = "coredns/peers"
	benchSecret = "a-secret-for-peers-on-loopback-only"
)

var peersService = registry.Key{Namespace: "default", Service: "dns"}

// taskAPI is a Nomad with ACLs, whose server runs apart from its client, and the socket
// and identity of one task. Every DNS server uses those, as it would use its own task's.
type taskAPI struct {
	*rig.Nomad
	connection nomadapi.Connection
}

func (b *bench) startTaskAPI(jobs ...rig.Job) taskAPI {
	// One client stands for all nodes, so it needs more connections than a server allows an address.
	nomad := rig.StartNomad(b, rig.NomadOptions{Servers: 1, Clients: 1, ACL: true, HCL: "limits { rpc_max_conns_per_client = 0 }"})
	task := rig.Job{ID: "task", Services: rig.Instances("task", 1), Edit: func(job *api.Job) {
		job.TaskGroups[0].Tasks[0].Identity = &api.WorkloadIdentity{File: true}
	}}
	rules := fmt.Sprintf("%s\nnamespace \"default\" {\ncapabilities = [\"read-job\"]\nvariables {\npath %q { capabilities = [\"read\"] }\n}\n}",
		rig.ReadJobsEverywhere, keyVariable)
	_, err := nomad.API().ACLPolicies().Upsert(&api.ACLPolicy{Name: "dns", Rules: rules, JobACL: &api.JobACL{Namespace: "default", JobID: task.ID}}, nil)
	rig.Must(b, err)
	_, _, err = nomad.API().Variables().Create(&api.Variable{Path: keyVariable, Items: api.VariableItems{"keys": benchSecret}}, nil)
	rig.Must(b, err)
	nomad.Run(b, append(jobs, task)...)

	secrets := filepath.Join(nomad.Clients[0].Dir, "d", "alloc", nomad.Registrations(b, task)[0].AllocID, "t", "secrets")
	socket, token := filepath.Join(secrets, "api.sock"), filepath.Join(secrets, "nomad_token")
	for _, path := range []string{socket, token} {
		rig.Eventually(b, func() error {
			_, err := os.Stat(path)
			return err
		})
	}
	return taskAPI{nomad, nomadapi.Connection{Addresses: []string{"unix://" + socket}, TokenFile: token}}
}

// stanza returns a nomad block that goes through the socket.
func (n taskAPI) stanza(options ...string) string {
	return nomadStanza(n.connection.Addresses[0], append(options, "token_file "+n.connection.TokenFile)...)
}

func peersOption(listen netip.AddrPort, options ...string) string {
	return fmt.Sprintf("peers %s {\nlisten %v\nkey_variable %s\n%s\n}", peersService.Service, listen, keyVariable, strings.Join(options, "\n"))
}

// registerPeers registers so many peers, and returns their addresses in the order of their rank.
func (b *bench) registerPeers(nomad taskAPI, count int) []netip.AddrPort {
	registration, first := rig.Job{ID: peersService.Service}, rig.Ports(b, count)
	var addresses []netip.AddrPort
	for i := range count {
		// On one node, the peers rank by their IDs, which end in the port.
		addresses = append(addresses, netip.MustParseAddrPort(rig.Loopback(first+i)))
		registration.Services = append(registration.Services, rig.Service{Name: peersService.Service, Address: "127.0.0.1", Port: first + i})
	}
	nomad.Run(b, registration)
	return addresses
}
