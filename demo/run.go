package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

var tour = []struct{ caption, name, qtype string }{
	{"The addresses of a service", "db.service.nomad", "A"},
	{"Its instances, with their ports", "db.service.nomad", "SRV"},
	{"Only those with the tag primary", "primary.db.service.default.nomad", "SRV"},
	{"web has three instances, but one fails its check", "web.service.nomad", "SRV"},
	{"Which one, and why", "_why.web.service.nomad", "TXT"},
}

type demo struct {
	*stage
	self, nomad, coredns string // programs
	nomadURL             string
	dnsPorts             []string // of the servers that run
}

// run plays the demo until interrupted is done.
func run(interrupted context.Context, nomad, coredns string) (err error) {
	var d demo
	if d.self, err = os.Executable(); err != nil {
		return err
	}
	if d.nomad, err = filepath.Abs(nomad); err != nil {
		return err
	}
	if d.coredns, err = filepath.Abs(coredns); err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(interrupted)
	defer fail(nil)
	if d.stage, err = newStage(fail); err != nil {
		return err
	}

	err = d.play(ctx)
	if interrupted.Err() != nil {
		err = nil
	} else if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	fmt.Println("\nStopping and cleaning up.")
	return errors.Join(err, d.close())
}

func (d *demo) play(ctx context.Context) error {
	if err := d.startServers(ctx); err != nil {
		return err
	}
	fmt.Println("Running the jobs db, web and shop.")
	if err := d.run(ctx, d.nomad, "namespace", "apply", "shop"); err != nil {
		return err
	}
	for _, job := range []string{"db.nomad.hcl", "web.nomad.hcl", "shop.nomad.hcl"} {
		if err := d.run(ctx, d.nomad, "job", "run", "-detach", "-var", "program="+d.self, job); err != nil {
			return err
		}
	}
	if err := await(ctx, "the jobs to settle", func() error { return d.settled(ctx) }); err != nil {
		return err
	}
	for _, step := range tour {
		reply, err := ask(ctx, "127.0.0.1:"+d.dnsPorts[0], step.name, step.qtype)
		if err != nil {
			return err
		}
		fmt.Printf("\n%s: %s %s\n", step.caption, step.name, step.qtype)
		printReply(reply)
	}
	if err := d.showPeers(ctx); err != nil {
		return err
	}
	if err := d.showPage(ctx); err != nil {
		return err
	}
	d.suggest()
	<-ctx.Done()
	return nil
}

func (d *demo) startServers(ctx context.Context) error {
	ports, err := freePorts(3 + servers)
	if err != nil {
		return err
	}
	d.nomadURL = fmt.Sprintf("http://127.0.0.1:%d", ports[0])
	for _, port := range ports[3:] {
		d.dnsPorts = append(d.dnsPorts, strconv.Itoa(port))
	}
	d.env = append(d.env, "NOMAD_ADDR="+d.nomadURL)
	portsFile := filepath.Join(d.dir, "ports.hcl")
	config := fmt.Appendf(nil, "ports {\n  http = %d\n  rpc = %d\n  serf = %d\n}\n", ports[0], ports[1], ports[2])
	if err := os.WriteFile(portsFile, config, 0o600); err != nil {
		return err
	}

	fmt.Printf("Starting a Nomad dev agent at %s.\n", d.nomadURL)
	if err := d.start("nomad", d.nomad, "agent", "-dev", "-config", "agent.hcl", "-config", portsFile); err != nil {
		return err
	}
	err = await(ctx, "Nomad's node to be ready", func() error {
		output, err := d.command(ctx, d.nomad, "node", "status", "-t", "{{range .}}{{.Status}}{{end}}").CombinedOutput()
		if err != nil || strings.TrimSpace(string(output)) != "ready" {
			return fmt.Errorf("nomad node status says %q", output)
		}
		return nil
	})
	if err != nil {
		return err
	}
	list := strings.Join(d.dnsPorts, ", ")
	fmt.Printf("Running %d CoreDNS servers on 127.0.0.1, ports %s.\n", servers, list)
	return d.run(ctx, d.nomad, "job", "run", "-detach", "-var", "program="+d.coredns, "-var", "ports=["+list+"]", "dns.nomad.hcl")
}

// settled returns nil once every instance is registered and has been checked.
func (d *demo) settled(ctx context.Context) error {
	for name, want := range map[string]struct{ served, failing int }{
		"db.service.nomad": {2, 0}, "web.service.nomad": {2, 1},
		"cart.service.shop.nomad": {2, 0}, "search.service.shop.nomad": {2, 0}, "checkout.service.shop.nomad": {0, 2},
	} {
		reply, err := ask(ctx, "127.0.0.1:"+d.dnsPorts[0], "_why."+name, "TXT")
		if err != nil {
			return err
		}
		if text := reply.String(); strings.Count(text, "served") != want.served || strings.Count(text, "fail") != want.failing {
			return fmt.Errorf("the last reply was\n%s", text)
		}
	}
	return nil
}

// showPage first waits for the server that it names, which need not be the one that has settled.
func (d *demo) showPage(ctx context.Context) error {
	if err := await(ctx, "the checks to be read", func() error { return d.settled(ctx) }); err != nil {
		return err
	}
	line, err := statusLine(ctx, d.dnsPorts[0], "page=")
	if err == nil {
		fmt.Printf(`
The status page shows why checkout is down: %s
So does the command line: %s services -address %[1]s
`, strings.TrimPrefix(line, "page="), shellQuote(d.coredns))
	}
	return err
}

// suggest prints commands to paste. They name the agent by flag, not by
// variable, so none can reach another cluster or linger in the user's shell.
func (d *demo) suggest() {
	query := "dig @127.0.0.1 -p " + d.dnsPorts[0] + " +noall +answer"
	if _, err := exec.LookPath("dig"); err != nil {
		query = shellQuote(d.self) + " ask 127.0.0.1:" + d.dnsPorts[0]
	}
	fmt.Printf(`
Try these in another terminal, and watch the answers change:

  %[1]s db.service.nomad SRV
  %[2]s job stop %[3]s db
  %[1]s db.service.nomad SRV
  %[2]s job scale %[3]s web web 4
  %[1]s web.service.nomad SRV

Press Ctrl-C to stop.
`, query, shellQuote(d.nomad), "-address="+d.nomadURL+" -detach")
}

func shellQuote(path string) string {
	if !strings.ContainsAny(path, " \t\n\"'`$&|;<>()[]{}*?!#~\\") {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
