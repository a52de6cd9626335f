package jobconfig

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/coredns/coredns/plugin"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/allow"
	"github.com/corednsnomad/coredns-nomad/internal/inflight"
)

// Corefile returns what the job serves. dir is where it will lie, from which imports start.
func (v *Variables) Corefile(dir string) (string, error) {
	options := readOptions(dir, v.Options)
	zones := v.nomadZones(options)
	reverse := v.reverseZones(dir, options)
	blocks, err := v.completeBlocks(dir)
	if err := errors.Join(err, v.checkResolvers(), v.checkForwardZones(zones)); err != nil {
		return "", err
	}
	t := &text{}
	v.writeSnippets(t)
	t.block(v.keys(slices.Concat(zones, reverse)...), func() {
		t.verbatim("import listen") // The stanza has its own allow.
		t.block("ready {$NOMAD_ADDR_ready}", func() { t.verbatim("monitor continuously") })
		if v.followsNode {
			t.verbatim("reload 5s 0s") // It builds the Corefile anew, and does nothing if that is the same.
		}
		t.block(words(append([]string{"nomad", "nomad"}, reverse...)), func() { v.writeStanza(t, options) })
		if v.ConsulAgent != "" {
			t.linef("forward %s %s", v.consulZone(), v.ConsulAgent)
		}
	})
	v.writeOutside(t, zones, "loop")
	t.verbatim(blocks)
	return t.String(), nil
}

// LastResort returns what a node serves if Corefile fails and it has served no other. It
// resolves outside names, and gives SERVFAIL for every zone that needs more than that.
// It has no nomad stanza, so it denies no name and leaves the kernel's rules alone.
func (v *Variables) LastResort(dir string) string {
	zones := distinct(slices.Concat(v.nomadZones(readOptions(dir, v.Options)), v.blockZones(dir)))
	t := &text{}
	v.writeSnippets(t)
	t.block(v.keys(zones...), func() { t.verbatim("import job", "fallback", "ready {$NOMAD_ADDR_ready}") })
	v.writeOutside(t, zones)
	return t.String()
}

// writeSnippets writes what the server blocks share. The manual names "job".
func (v *Variables) writeSnippets(t *text) {
	t.block("(listen)", func() { t.verbatim(v.listenLines()...) })
	t.block("(job)", func() { t.verbatim("import listen", v.allowLine()) })
}

// listenLines has one directive in each.
func (v *Variables) listenLines() []string {
	lines := []string{"bind " + words(distinct(v.Bind)), inflight.Directive, "errors {\n        consolidate 1m \".*\"\n    }"}
	if v.LogQueries {
		lines = append(lines, "metadata", `log . "{common} {/nomad/client-namespace} {/nomad/client-job}"`)
	}
	return lines
}

func (v *Variables) allowLine() string { return words(append([]string{allow.Directive}, v.Allow...)) }

// keys returns the head of a server block.
func (v *Variables) keys(zones ...string) string {
	keys := make([]string, len(zones))
	for i, zone := range zones {
		keys[i] = fmt.Sprintf("%s:%d", zone, v.Port)
	}
	return words(keys)
}

func (v *Variables) consulZone() string { return dns.CanonicalName(v.ConsulDomain) }

// nomadZones leaves out a consul_zone that is no name, which the plugin reports.
func (v *Variables) nomadZones(options options) []string {
	return distinct(slices.DeleteFunc(append([]string{"nomad.", v.consulZone()}, options.consulZones()...), isNoZone))
}

// reverseZones returns those of the virtual addresses, but for any that the operator serves otherwise.
func (v *Variables) reverseZones(dir string, options options) []string {
	addresses := options.virtualRange()
	if v.Virtual != nil && *v.Virtual {
		addresses = v.VirtualRange
	}
	if prefix, err := netip.ParsePrefix(addresses); err != nil || !prefix.Addr().Is4() {
		return nil
	}
	forwarded, served := v.forwardZones(), v.blockZones(dir)
	return slices.DeleteFunc(plugin.Host(addresses).NormalizeExact(), func(zone string) bool {
		return forwarded[zone] != nil || slices.Contains(served, zone)
	})
}

// blockZones returns the zones that the corefile variable serves on the job's port, up to its first mistake.
func (v *Variables) blockZones(dir string) (zones []string) {
	blocks, _ := v.parseBlocks(dir, v.Blocks)
	for _, block := range blocks {
		for _, key := range block.Keys {
			if _, port, err := plugin.SplitHostPort(key); err == nil && (port == "" || port == fmt.Sprint(v.Port)) {
				zones = append(zones, plugin.Host(key).NormalizeExact()...)
			}
		}
	}
	return slices.DeleteFunc(zones, isNoZone)
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
