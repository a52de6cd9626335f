// Command coredns is CoreDNS with the nomad plugin built in.
package main

import (
	"flag"
	"fmt"
	"os"
	"slices"

	"github.com/coredns/caddy"
	"github.com/coredns/coredns/core/dnsserver"
	"github.com/coredns/coredns/coremain"

	"github.com/corednsnomad/coredns-nomad/internal/status/cli"
	"github.com/corednsnomad/coredns-nomad/internal/version"
)

func main() {
	dnsserver.Directives = append(nomadAfterKubernetes(dnsserver.Directives), fallbackDirective, notReadyName)
	caddy.AppVersion += " coredns-nomad-" + version.String()
	raiseInitialStackSize()
	spaceOutCollections()
	check := flag.Bool("check", false, "Check the Corefile and exit, without listening or asking Nomad")
	flag.Usage = usage
	flag.Parse()
	if flag.NArg() > 0 {
		os.Exit(cli.Run(flag.Args(), os.Stdout, os.Stderr))
	}

	fallbacks := fallbacksFromEnvironment()
	switch {
	case *check:
		exitOnceChecked()
		coremain.Run()
	case fallbacks != (fallbackFiles{}) && !onlyPrints():
		fallbacks.run()
	default:
		coremain.Run()
	}
}

func usage() {
	out := flag.CommandLine.Output()
	fmt.Fprintln(out, "Usage: coredns [OPTIONS], or coredns COMMAND")
	cli.Usage(out)
	fmt.Fprintln(out, "Options of the server:")
	flag.PrintDefaults()
}

// onlyPrints reports whether CoreDNS answers the command line with a message, and starts no server.
func onlyPrints() bool {
	return flagValue("version") == "true" || flagValue("plugins") == "true"
}

// flagValue returns one of CoreDNS's flags, whose variables it keeps to itself.
func flagValue(name string) string { return flag.Lookup(name).Value.String() }

// nomadAfterKubernetes moves nomad from upstream's last place, where forward
// would take its queries.
func nomadAfterKubernetes(directives []string) []string {
	directives = slices.DeleteFunc(slices.Clone(directives), func(name string) bool { return name == "nomad" })
	return slices.Insert(directives, slices.Index(directives, "kubernetes")+1, "nomad")
}
