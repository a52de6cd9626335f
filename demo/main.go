// Command demo is what "make demo" runs: a Nomad dev agent with sample jobs,
// and CoreDNS servers that serve them as peers, all on loopback. It is also
// the jobs' web server, and a stand-in for dig.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"
)

const usage = `usage: demo run NOMAD COREDNS
       demo ask ADDRESS NAME TYPE
       demo serve ADDRESS STATUS`

func main() {
	if err := dispatch(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func dispatch(args []string) error {
	switch {
	case len(args) == 3 && args[0] == "run":
		// Catching SIGPIPE lets "make demo | head" clean up too.
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
		defer stop()
		return run(ctx, args[1], args[2])
	case len(args) == 4 && args[0] == "ask":
		reply, err := ask(context.Background(), args[1], args[2], args[3])
		if err != nil {
			return err
		}
		printReply(reply)
		return nil
	case len(args) == 3 && args[0] == "serve":
		return serve(args[1], args[2])
	default:
		return errors.New(usage)
	}
}

// serve answers every HTTP request with the given status.
func serve(address, status string) error {
	code, err := strconv.Atoi(status)
	if err != nil || http.StatusText(code) == "" {
		return fmt.Errorf("%q is not an HTTP status", status)
	}
	handler := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprintln(w, http.StatusText(code))
	})
	server := http.Server{Addr: address, Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	return server.ListenAndServe()
}
