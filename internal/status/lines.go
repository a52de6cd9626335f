package status

import (
	"cmp"
	"fmt"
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
	for _, p := range r.Publishers {
		lines = append(lines, p.Lines()...)
	}
	return plain(append(lines, "version="+r.Version))
}

func plain(lines []string) []string {
	for i, line := range lines {
		lines[i] = view.PlainText(line, longestLine)
	}
	return lines
}
