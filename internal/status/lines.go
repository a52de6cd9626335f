package status

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/view"
)

// longestLine keeps text from jobs and from Nomad within one message.
const longestLine = 500

// Lines returns the records of a _status answer.
func (r *Report) Lines() (lines []string) {
	for _, c := range r.Clusters {
		lines = append(lines, fmt.Sprintf("cluster=%s state=%s index=%d age=%s services=%d last_error=%s", c.Name,
			c.State(), c.Status.Index, c.Status.Age().Round(time.Second), c.Counts.Services, cmp.Or(c.Status.LastError, "none")))
	}
	if home := r.Clusters[view.HomeIndex]; home.Peers != nil {
		lines = append(lines, home.Peers.String())
	}
	if r.Capture != nil {
		lines = append(lines, fmt.Sprintf("capture=%s resolvers=%s", r.Capture.State, r.Capture.Resolvers))
	}
	if r.Page != "" {
		lines = append(lines, "page="+r.Page)
	}
	for _, p := range r.Publishers {
		lines = append(lines, p.Lines()...)
	}
	return plain(append(lines, "version="+r.Version))
}

// Summary returns the lines that come before the instances.
func (e *Explanation) Summary() []string {
	lines := append([]string{"read as " + e.ReadAs, e.outcome()}, e.Notes...)
	for _, name := range e.Published {
		lines = append(lines, strings.TrimSuffix(fmt.Sprintf("%s=%s: %s", name.State, e.Name, name.Detail), ": "))
	}
	return lines
}

// Lines returns the records of a _why answer.
func (e *Explanation) Lines() []string {
	lines := e.Summary()
	for _, instance := range e.Instances.Items {
		lines = append(lines, instance.line(e.merged))
	}
	if more := e.Instances.Total - len(e.Instances.Items); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more instances", more))
	}
	return plain(lines)
}

func (e *Explanation) outcome() string {
	line := "result=" + e.Result
	if e.Result == Elsewhere {
		return "result depends on " + e.Reason
	}
	switch {
	case e.FallsThrough:
		line += " here, so the query falls through"
	case e.CNAME != "":
		line += " cname=" + e.CNAME
	}
	if e.Reason != "" {
		line += " (" + e.Reason + ")"
	}
	return line
}

// line puts the reason last, where a job's text in it cannot pass for a field.
func (i *Instance) line(withNamespace bool) string {
	short := func(text string) string { return view.PlainText(text, 64) }
	line := fmt.Sprintf("address=%s port=%d job=%s alloc=%s node=%s", short(i.Address), i.Port, short(i.Job), short(i.Alloc), short(cmp.Or(i.NodeName, i.Node)))
	if !i.Since.IsZero() {
		line += " since=" + i.Since.UTC().Format(time.RFC3339)
	}
	if i.Checks != "" {
		line += " checks=" + i.Checks
	}
	if i.Checks == "old" {
		line += " result_age=" + time.Since(i.ResultAt).Round(time.Second).String()
	}
	line += fmt.Sprintf(" datacenter=%s cluster=%s", short(i.Datacenter), i.Cluster)
	if withNamespace {
		line += " namespace=" + short(i.Namespace)
	}
	return line + ": " + i.Summary()
}

// Summary is the verdict with its reason.
func (i *Instance) Summary() string {
	switch {
	case i.Reason == "":
		return i.Verdict
	case i.Verdict == view.Served:
		return "served, but " + i.Reason
	}
	return i.Verdict + ": " + i.Reason
}

func plain(lines []string) []string {
	for i, line := range lines {
		lines[i] = view.PlainText(line, longestLine)
	}
	return lines
}
