package e2e

import (
	"fmt"
	"slices"
	"strings"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

const (
	publishedZone = "example.test"
	sharedName    = "www." + publishedZone
)

// publishBlock lets the default namespace publish anything. It beats every second, unless a line says otherwise.
func publishBlock(primary *rig.Primary, owner string, lines ...string) string {
	for _, usual := range []string{"key " + primary.KeyFile, "allow default *", "heartbeat 1s", "expire 5s"} {
		keyword, _, _ := strings.Cut(usual, " ")
		if !slices.ContainsFunc(lines, func(line string) bool { return strings.HasPrefix(line, keyword+" ") }) {
			lines = append(lines, usual)
		}
	}
	return fmt.Sprintf("publish %s {\nowner %s\nrfc2136 %s\n%s\n}", primary.Zone, owner, primary.Addr, strings.Join(lines, "\n"))
}

// publishing returns a service for each address. The name is relative to the zone.
func publishing(name string, addresses ...string) []rig.Service {
	var services []rig.Service
	for i, address := range addresses {
		services = append(services, rig.Service{
			Name: strings.NewReplacer(".", "-", "_", "", "*", "any").Replace(name), Address: address, Port: 8000 + i,
			Tags: []string{"dns.publish=" + name + "." + publishedZone},
		})
	}
	return services
}

func publishingJob(services ...[]rig.Service) rig.Job {
	return rig.Job{ID: "site", Services: slices.Concat(services...)}
}

func publishStatus(t rig.T, server *rig.CoreDNS) string {
	t.Helper()
	var lines []string
	for _, record := range server.OverTCP().Query(t, "_status.nomad", dns.TypeTXT).Answer {
		lines = append(lines, strings.Join(record.(*dns.TXT).Txt, ""))
	}
	return strings.Join(lines, "\n")
}

func awaitPublishStatus(t rig.T, server *rig.CoreDNS, want string) {
	t.Helper()
	rig.Eventually(t, func() error {
		if status := publishStatus(t, server); !strings.Contains(status, want) {
			return fmt.Errorf("_status lacks %q:\n%s", want, status)
		}
		return nil
	})
}

// readBeat returns the count and the writer of an owner's heartbeat.
func readBeat(t rig.T, primary *rig.Primary, owner string) (count int, writer string) {
	t.Helper()
	for _, record := range primary.Query(t, owner+"._owner._nomad."+primary.Zone, dns.TypeTXT).Answer {
		for _, field := range record.(*dns.TXT).Txt {
			_, _ = fmt.Sscanf(field, "beat=%d", &count)
			_, _ = fmt.Sscanf(field, "writer=%s", &writer)
		}
	}
	return count, writer
}

func awaitBeats(t rig.T, primary *rig.Primary, owner string, beats int) {
	t.Helper()
	first, _ := readBeat(t, primary, owner)
	rig.Eventually(t, func() error {
		if count, _ := readBeat(t, primary, owner); count < first+beats {
			return fmt.Errorf("%s has beaten %d times, want %d", owner, count-first, beats)
		}
		return nil
	})
}

// awaitWriter returns the one server that holds the lease, and the others.
func awaitWriter(t rig.T, servers ...*rig.CoreDNS) (writer *rig.CoreDNS, others []*rig.CoreDNS) {
	t.Helper()
	rig.Eventually(t, func() error {
		others = nil
		for _, server := range servers {
			if server.Metric(t, "coredns_nomad_publish_writer") == 1 {
				writer = server
			} else {
				others = append(others, server)
			}
		}
		if len(others) != len(servers)-1 {
			return fmt.Errorf("%d servers are writers", len(servers)-len(others))
		}
		return nil
	})
	return writer, others
}
