package e2e

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

func TestPeersAmongOthers(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	g := newPeerGroup(t, nomad, 2, peersCorefile(keyFileLine+"\nhubs 1", quickHealth), "NOMAD_JOB_ID=dns", "NOMAD_NAMESPACE=default")
	current := g.peers[0].Args[0]
	start := func(t *testing.T, programs ...string) {
		t.Helper()
		for i, c := range g.peers {
			rig.WriteFile(t, c.Dir, "keys", peerSecret)
			c.Args[0] = programs[i]
			c.Process.Start(t)
			t.Cleanup(func() { c.Kill(t) })
		}
		rig.Eventually(t, func() error {
			roles := map[string]bool{}
			for _, c := range g.peers {
				status, err := c.status()
				if err != nil {
					return err
				}
				roles[status["role"]+" among "+status["copies"]] = true
			}
			if !roles["hub among 2"] || !roles["follower among 2"] {
				return fmt.Errorf("the roles are %v", roles)
			}
			return nil
		})
		g.expectChangeReaches(t, g.peers)
	}

	backend, released := startCheckedBackend(t, 1, true), filepath.Join(rig.Released(t), "coredns")
	nomad.Run(t, rig.Job{ID: "web", Services: []rig.Service{backend.service("web")}})
	// The ranks stay, so each release is the hub once.
	for name, programs := range map[string][]string{"the last release and this": {released, current}, "this and the last": {current, released}} {
		t.Run(name, func(t *testing.T) {
			start(t, programs...)
			for _, want := range []string{rig.NXDomain, backend.ip} {
				backend.passing.Store(want == backend.ip)
				for _, c := range g.peers {
					c.Await(t, "web.service.nomad", dns.TypeA, want)
				}
			}
		})
	}

	t.Run("another job that registers their service", func(t *testing.T) {
		const count = 40
		other, closed := rig.Job{ID: "other"}, rig.Ports(t, count)
		for i := range count {
			other.Services = append(other.Services, rig.Service{Name: "dns", Address: "127.0.0.1", Port: closed + i})
		}
		nomad.Run(t, other)
		start(t, current, current)
		client, err := nomadapi.New(nomadapi.Connection{Addresses: []string{nomad.URL()}}, nomadapi.Options{})
		rig.Must(t, err)
		defer client.Close()
		sample, err := client.ChooseInJob(t.Context(), registry.Key{Namespace: "default", Service: "dns"}, "dns", 2)
		if err != nil || len(sample) != 2 || sample[0].Job != "dns" || sample[1].Job != "dns" {
			t.Errorf("a new peer's sample is %+v, with %v", sample, err)
		}
	})
}
