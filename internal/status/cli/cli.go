// Package cli is the commands that read the status page's API.
package cli

import (
	"bytes"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/corednsnomad/coredns-nomad/internal/status/web"
)

// The exit statuses.
const (
	exitGood = iota
	exitBad
	exitCannotTell
)

// command is one subcommand.
type command struct {
	name, argument, summary string
	// bad says when the exit status is 1.
	bad string
	// define adds its own flags, and returns what runs it.
	define func(*flag.FlagSet) func(c *client, argument string) (good bool, err error)
}

var commands = []command{
	{"services", "[TEXT]", "List the services, or those whose name has the text", "a listed service is down, or none has the text or the namespace", defineServices},
	{"why", "NAME", "Show the answer that a name gets, and why", "the name leads to nothing", defineWhy},
	{"status", "", "Show how the server and its peers are", "the server has a critical problem", defineStatus},
}

// Usage lists the commands, for the program's own help.
func Usage(w io.Writer) {
	fmt.Fprintln(w, "Commands that ask a running server, each with -help:")
	for _, c := range commands {
		fmt.Fprintf(w, "  %-17s%s\n", c.name+" "+c.argument, c.summary)
	}
}

// Run takes the arguments from the command's name on, and returns the exit status.
func Run(args []string, stdout, stderr io.Writer) int {
	for _, c := range commands {
		if c.name == args[0] {
			return c.run(args[1:], stdout, stderr)
		}
	}
	fmt.Fprintf(stderr, "coredns: there is no command %.80q\n", args[0])
	Usage(stderr)
	return exitCannotTell
}

func (c *command) run(args []string, stdout, stderr io.Writer) int {
	client, flags := &client{out: stdout}, flag.NewFlagSet(c.name, flag.ContinueOnError)
	flags.StringVar(&client.address, "address", "", "The server's status_page, as `HOST:PORT` or a URL. Default: $COREDNS_STATUS, or in the job, its own")
	flags.BoolVar(&client.json, "json", false, "Print JSON")
	run := c.define(flags)
	flags.SetOutput(io.Discard)

	good := false
	argument, err := c.parse(flags, args)
	if errors.Is(err, flag.ErrHelp) {
		fmt.Fprintf(stdout, "Usage: %s\n\n%s.\nThe exit status is 1 if %s, 2 if the server cannot tell, and otherwise 0.\n\n",
			strings.TrimSpace("coredns "+c.name+" [OPTIONS] "+c.argument), c.summary, c.bad)
		flags.SetOutput(stdout)
		flags.PrintDefaults()
		return exitGood
	}
	if err == nil {
		good, err = run(client, argument)
	}
	switch {
	case err != nil:
		fmt.Fprintf(stderr, "coredns %s: %v\n", c.name, err)
		return exitCannotTell
	case good:
		return exitGood
	}
	return exitBad
}

// parse takes flags after the argument too.
func (c *command) parse(flags *flag.FlagSet, args []string) (argument string, err error) {
	if err = flags.Parse(args); err == nil && flags.NArg() > 0 && c.argument != "" {
		argument = flags.Arg(0)
		err = flags.Parse(flags.Args()[1:])
	}
	switch {
	case err != nil:
		return "", fmt.Errorf("%w: -help lists the options", err)
	case flags.NArg() > 0:
		return "", fmt.Errorf("the argument %.80q is one too many", flags.Arg(0))
	case argument == "" && c.argument == "NAME":
		return "", errors.New("expected a name, such as db or db.service.nomad")
	}
	return argument, nil
}

type client struct {
	address string
	json    bool
	out     io.Writer
}

// maxReply is far above the largest that the API gives.
const maxReply = 16 << 20

// No proxy from the environment: a task's is for the Internet.
var httpClient = &http.Client{Transport: &http.Transport{}, Timeout: 15 * time.Second}

func (c *client) url(path string, query url.Values) (string, error) {
	address := cmp.Or(c.address, os.Getenv("COREDNS_STATUS"))
	if port := os.Getenv("NOMAD_PORT_status"); address == "" && port != "" {
		address = "127.0.0.1:" + port
	}
	if address == "" {
		return "", errors.New(`no server to ask: run this through "nomad alloc exec -job coredns", or give -address`)
	}
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	return strings.TrimSuffix(address, "/") + "/api/v1/" + path + "?" + query.Encode(), nil
}

func get[T any](c *client, path string, query url.Values) (*T, error) {
	address, err := c.url(path, query)
	if err != nil {
		return nil, err
	}
	response, err := httpClient.Get(address)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the status page: %w", err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxReply))
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		var failure web.Failure
		if json.Unmarshal(body, &failure) == nil && failure.Error != "" {
			return nil, errors.New(failure.Error)
		}
		return nil, fmt.Errorf("%s: %.200q", response.Status, bytes.TrimSpace(body))
	}
	data := new(T)
	if err := json.Unmarshal(body, data); err != nil {
		return nil, fmt.Errorf("%s is no status page: %w", response.Request.URL.Host, err)
	}
	return data, nil
}

func printJSON[T any](c *client, data T) error {
	text, err := json.Marshal(data, jsontext.WithIndent("  "), json.Deterministic(true))
	if err == nil {
		_, err = fmt.Fprintf(c.out, "%s\n", text)
	}
	return err
}
