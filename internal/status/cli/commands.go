package cli

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/internal/status/web"
	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// table writes columns, with a dash for an empty cell.
type table struct{ *tabwriter.Writer }

func newTable(w io.Writer) table { return table{tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)} }

func (t table) row(cells ...string) {
	for i := range cells {
		cells[i] = cmp.Or(cells[i], "-")
	}
	fmt.Fprintln(t, strings.Join(cells, "\t"))
}

func age(since time.Time) string {
	if since.IsZero() {
		return ""
	}
	return status.Age(since)
}

func defineServices(flags *flag.FlagSet) func(*client, string) (bool, error) {
	namespace := flags.String("namespace", "", "Only this `NAMESPACE`")
	state := flags.String("state", "", "Only those in this `STATE`: down, degraded, unusable, unknown or healthy")
	cluster := flags.String("cluster", "", "Those of another `CLUSTER`")
	return func(c *client, search string) (bool, error) {
		query := url.Values{"namespace": {*namespace}, "state": {*state}, "cluster": {*cluster}, "search": {search}, "limit": {strconv.Itoa(web.MaxLimit)}}
		list, anyDown, err := c.printServices(query)
		switch {
		case err != nil || anyDown:
			return false, err
		case list.Incomplete != "":
			return false, errors.New("the list may be incomplete: " + list.Incomplete)
		case list.Stale != "":
			return false, errors.New("the list may be out of date: " + list.Stale)
		}
		// Looking for trouble and finding none is no failure.
		return len(list.States) > 0 || search == "" && *namespace == "", nil
	}
}

// printServices holds one page at a time, since under nomad alloc exec it shares the server's memory.
func (c *client) printServices(query url.Values) (last *status.ServiceList, anyDown bool, err error) {
	t, printed := newTable(c.out), 0
	for last == nil || last.Next != "" {
		if last, err = get[status.ServiceList](c, "services", query); err != nil {
			return nil, false, err
		}
		query.Set("from", last.Next)
		for _, service := range last.Items {
			anyDown = anyDown || service.State == status.Down
			if err := c.printService(t, service, printed == 0); err != nil {
				return nil, false, err
			}
			printed++
		}
		if err := t.Flush(); err != nil {
			return nil, false, err
		}
	}
	return last, anyDown, c.printEnd(last, printed)
}

func (c *client) printEnd(last *status.ServiceList, printed int) error {
	end := ""
	switch {
	case c.json:
		if printed == 0 {
			end = `{"items": [`
		}
		// Both are printable text, which Go and JSON quote alike.
		end += fmt.Sprintf(`], "incomplete": %q, "stale": %q, "unchecked": %t}`+"\n", last.Incomplete, last.Stale, last.Unchecked)
	case printed == 0:
		end = "No service matches.\n"
	case last.Unchecked:
		end = "The server lacks the option health, so every instance counts as healthy.\n"
	}
	_, err := io.WriteString(c.out, end)
	return err
}

func (c *client) printService(t table, s status.Service, first bool) error {
	if c.json {
		separator := ","
		if first {
			separator = `{"items": [`
		}
		fmt.Fprint(c.out, separator)
		return printJSON(c, s)
	}
	if first {
		t.row("NAMESPACE", "SERVICE", "STATE", "HEALTHY", "FOR", "VIRTUAL", "WHY")
	}
	virtual, _ := s.VirtualAddress.MarshalText()
	t.row(s.Namespace, s.Name, string(s.State), fmt.Sprintf("%d/%d", s.Counts.Healthy, s.Counts.Total()), age(s.Since), string(virtual), s.Reason)
	return nil
}

func defineWhy(flags *flag.FlagSet) func(*client, string) (bool, error) {
	namespace := flags.String("namespace", "", "The `NAMESPACE` of the task that asks, for a name of one label")
	return func(c *client, name string) (bool, error) {
		e, err := get[status.Explanation](c, "why", url.Values{"name": {name}, "namespace": {*namespace}})
		if err != nil {
			return false, err
		}
		if c.json {
			err = printJSON(c, e)
		} else {
			err = printExplanation(c.out, e)
		}
		isKnown := slices.ContainsFunc(e.Published, func(name status.PublishedName) bool { return name.State != status.Requested })
		if err == nil && e.Result == status.Elsewhere && !isKnown {
			err = errors.New("the answer depends on " + e.Reason)
		}
		return e.Works, err
	}
}

func printExplanation(w io.Writer, e *status.Explanation) error {
	fmt.Fprintln(w, strings.Join(e.Summary(), "\n"))
	for _, ip := range e.Addresses {
		fmt.Fprintf(w, "address=%s\n", ip)
	}
	t := newTable(w)
	for n, i := range e.Instances.Items {
		if n == 0 {
			fmt.Fprintln(t)
			t.row("ADDRESS", "NODE", "ALLOC", "JOB", "FOR", "CHECKS", "VERDICT")
		}
		t.row(net.JoinHostPort(i.Address, strconv.Itoa(i.Port)), cmp.Or(i.NodeName, i.Node), fmt.Sprintf("%.8s", i.Alloc), i.Job, age(i.Since), i.Checks, i.Summary())
	}
	if more := e.Instances.Total - len(e.Instances.Items); more > 0 {
		fmt.Fprintf(t, "and %d more instances\n", more)
	}
	return t.Flush()
}

func defineStatus(*flag.FlagSet) func(*client, string) (bool, error) {
	return func(c *client, _ string) (bool, error) {
		server, err := get[status.Server](c, "cluster", nil)
		if err != nil {
			return false, err
		}
		good := !slices.ContainsFunc(server.Problems, func(p status.Problem) bool { return p.Severity == status.Critical })
		if c.json {
			return good, printJSON(c, server)
		}
		return good, printServer(c.out, server)
	}
}

func printServer(w io.Writer, s *status.Server) error {
	t := newTable(w)
	t.row("Node", s.Node)
	t.row("Version", s.Version)
	t.row("Page", s.Page)
	for _, c := range s.Clusters {
		state := c.State
		if c.State != view.StateCurrent && !c.StaleSince.IsZero() {
			state += " for " + age(c.StaleSince)
		}
		t.row("Cluster "+c.Name, fmt.Sprintf("%s, %s, %s", state, status.Plural(c.Services, "service"), status.Plural(c.Instances, "instance")))
	}
	if s.Peers != nil {
		t.row("Role", string(s.Peers.Role))
		for _, hub := range s.Peers.Hubs {
			followers := status.Plural(hub.FollowerCount, "follower")
			if !hub.Answered {
				followers = "does not say who follows it"
			}
			t.row("Hub", cmp.Or(hub.Node, hub.Address, "this server")+", "+followers)
		}
		t.row("Servers", counted(s.Peers.Versions, "%d on %s"))
	}
	for _, zone := range s.Publishing {
		t.row("Zone "+zone.Zone, strings.TrimSuffix(string(zone.Role)+", "+counted(zone.Counts, "%d %s"), ", "))
	}
	fmt.Fprintln(t)
	for _, p := range s.Problems {
		t.row(strings.ToUpper(string(p.Severity)), strings.TrimSpace(p.Title+". "+p.Detail))
	}
	if len(s.Problems) == 0 {
		fmt.Fprintln(t, `The server has no trouble of its own. "coredns services" lists the services.`)
	}
	return t.Flush()
}

func counted[K ~string](counts map[K]int, format string) string {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf(format, counts[key], key))
	}
	return strings.Join(parts, ", ")
}
