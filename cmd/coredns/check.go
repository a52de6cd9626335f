package main

import (
	"bytes"
	"fmt"
	"os"

	"github.com/coredns/caddy"
	"github.com/coredns/caddy/caddyfile"
	"github.com/coredns/coredns/core/dnsserver"
)

// exitOnceChecked ends the coming start at the last moment at which nothing runs yet:
// every plugin has read its options, and the server blocks are known to fit together.
// Caddy's own validation stops short of the second.
func exitOnceChecked() {
	last := dnsserver.Directives[len(dnsserver.Directives)-1]
	caddy.RegisterParsingCallback(serverType, last, func(blocks caddy.Context) error {
		if _, err := blocks.MakeServers(); err != nil {
			return err
		}
		if err := checkNotEmpty(caddy.Instances()[0].Caddyfile()); err != nil {
			return err
		}
		fmt.Println("The Corefile is valid.")
		os.Exit(0)
		return nil
	})
	// With no Corefile, CoreDNS would take a built-in one, which is valid.
	caddy.SetDefaultCaddyfileLoader("check", caddy.LoaderFunc(func(string) (caddy.Input, error) {
		content, err := os.ReadFile(caddy.DefaultConfigFile)
		return caddy.CaddyfileInput{Contents: content, Filepath: caddy.DefaultConfigFile, ServerTypeName: serverType}, err
	}))
}

// checkNotEmpty refuses a Corefile for which CoreDNS would silently take its built-in one.
func checkNotEmpty(corefile caddy.Input) error {
	blocks, err := caddyfile.Parse(corefile.Path(), bytes.NewReader(corefile.Body()), nil)
	if err == nil && len(blocks) == 0 {
		return fmt.Errorf("%s has no server block: expected at least one, in lines that end in LF or CRLF", corefile.Path())
	}
	return err
}
