package jobconfig

import (
	"slices"
	"strings"

	"github.com/coredns/caddy/caddyfile"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/config"
	"github.com/corednsnomad/coredns-nomad/internal/names"
)

// options are the words of each line that the operator gave, without those in inner blocks.
type options [][]string

// readOptions follows imports, as CoreDNS will. It leaves mistakes for CoreDNS to report.
func readOptions(dir string, given []string) (o options) {
	stanza := "nomad {\n" + strings.Join(given, "\n") + "\n}\n"
	tokens := caddyfile.NewDispenser("", strings.NewReader(stanza))
	if blocks, err := caddyfile.Parse(corefilePath(dir), strings.NewReader(". {\n"+stanza+"}\n"), nil); err == nil {
		tokens = caddyfile.NewDispenserTokens("", blocks[0].Tokens["nomad"])
	}
	for depth := 0; tokens.Next(); {
		line := []string{strings.ToLower(tokens.Val())}
		for tokens.NextArg() {
			line = append(line, strings.ToLower(tokens.Val()))
		}
		if depth == 1 {
			o = append(o, line)
		}
		for _, word := range line {
			switch word {
			case "{":
				depth++
			case "}":
				depth--
			}
		}
	}
	return o
}

// has reports whether a line starts with these words.
func (o options) has(start string) bool {
	return slices.ContainsFunc(o, func(line []string) bool { return strings.HasPrefix(words(line)+" ", start+" ") })
}

func (o options) explainsToAll() bool {
	return slices.ContainsFunc(o, func(line []string) bool { return words(line) == "explain" })
}

func (o options) consulZones() (zones []string) {
	for _, line := range o {
		if line[0] == "consul_zone" && len(line) > 1 {
			zones = append(zones, dns.CanonicalName(line[1]))
		}
	}
	return zones
}

// virtualRange is empty without the option virtual.
func (o options) virtualRange() string {
	for _, line := range o {
		if line[0] == "virtual" {
			return append(line, config.DefaultVirtualRange)[1]
		}
	}
	return ""
}

func isNoZone(zone string) bool { return !names.IsDomain(strings.TrimSuffix(zone, ".")) }
