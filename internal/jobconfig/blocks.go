package jobconfig

import (
	"fmt"
	"slices"
	"strings"

	"github.com/coredns/caddy/caddyfile"

	"github.com/corednsnomad/coredns-nomad/internal/allow"
)

// completeBlocks returns the corefile variable, with what each of its blocks lacks of the snippet "job".
// It edits the text, since parsed blocks would bring the secrets of imported files into the Corefile.
func (v *Variables) completeBlocks(dir string) (string, error) {
	const marker = "nomad_end"
	lines := strings.Split(v.Blocks, "\n")
	// A marker in each block tells which of the parsed ones it has become.
	marked, ends := slices.Clone(lines), map[string]int{}
	for _, end := range blockEnds(v.Blocks) {
		mark := fmt.Sprint(marker, " ", end)
		marked[end], ends[mark] = mark+"\n"+lines[end], end
	}
	blocks, err := v.parseBlocks(dir, strings.Join(marked, "\n"))
	if err != nil {
		return v.Blocks, nil //nolint:nilerr // CoreDNS reports it, with the right line.
	}
	for _, block := range blocks {
		has := func(line string) bool { return block.Tokens[strings.Fields(line)[0]] != nil }
		if end, isMarked := ends[textOf(block.Tokens[marker])]; isMarked {
			lacking := &text{depth: 1}
			lacking.verbatim(slices.DeleteFunc(append(v.listenLines(), v.allowLine()), has)...)
			lines[end] = lacking.String() + lines[end]
		} else if !has("bind") || !has(allow.Directive) {
			return "", fmt.Errorf(`in corefile, the block of %s would answer everybody: expected the line "import job", since it is imported or has no closing brace on a line of its own`, words(block.Keys))
		}
	}
	return strings.Join(lines, "\n"), nil
}

// blockEnds returns the lines, counted from 0, that begin with the closing brace of a server block.
func blockEnds(corefile string) (ends []int) {
	tokens := caddyfile.NewDispenser("", strings.NewReader(corefile))
	depth, isSnippet := 0, false
	for previous, previousLine := "", 0; tokens.Next(); previous, previousLine = tokens.Val(), tokens.Line() {
		switch tokens.Val() {
		case "{":
			if depth++; depth == 1 {
				isSnippet = strings.HasPrefix(previous, "(")
			}
		case "}":
			if depth--; depth == 0 && !isSnippet && tokens.Line() > previousLine+strings.Count(previous, "\n") {
				ends = append(ends, tokens.Line()-1)
			}
		}
	}
	return ends
}

// parseBlocks reads server blocks that may import the job's snippets, up to the first mistake.
func (v *Variables) parseBlocks(dir, blocks string) ([]caddyfile.ServerBlock, error) {
	t := &text{}
	v.writeSnippets(t)
	return caddyfile.Parse(corefilePath(dir), strings.NewReader(t.String()+blocks), nil)
}
