//go:build lab

package lab_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/corednsnomad/coredns-nomad/test/lab"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// A block of text after a block of commands is what those print, in any order.
func TestGettingStarted(t *testing.T) {
	t.Parallel()
	l := lab.Start(t, lab.Options{})
	l.BuildPostgresImage(t)
	blocks := rig.ReadPage(t, "docs/getting-started.md").Blocks
	for _, node := range l.Nodes {
		node.Run(t, "rm /usr/local/bin/coredns")
		node.Run(t, blocks[0].Text)
	}

	sortedLines := func(text string) []string { return slices.Sorted(strings.Lines(text)) }
	var printed string
	for i := 1; i < len(blocks); i++ {
		commands := blocks[i].Text
		if i+1 == len(blocks) || blocks[i+1].Language != "txt" {
			printed = l.Nodes[0].Run(t, inWorkFolder+commands)
			continue
		}
		i++
		rig.Eventually(t, func() error {
			out, err := l.Nodes[0].Try(commands)
			if !slices.Equal(sortedLines(out), sortedLines(blocks[i].Text)) {
				return errors.Join(fmt.Errorf("line %d: got %q, want %q", blocks[i].Line, out, blocks[i].Text), err)
			}
			return err
		})
	}
	if printed == "" {
		t.Errorf("the page's last command, which asks why, printed nothing")
	}
}
