package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/coredns/caddy"
)

// line is one line of a stanza, with the block that it opens.
type line struct {
	file   string
	number int
	// name is in lower case.
	name     string
	args     []string
	hasBlock bool
	block    []line
}

func (l *line) errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d - %w", l.file, l.number, fmt.Errorf(format, args...))
}

// readLines reads up to the brace that closes the current block, or to the end.
// Caddy's own NextBlock cannot nest. Caddy has already seen that the braces match.
func readLines(c *caddy.Controller) []line {
	var lines []line
	for c.Next() && c.Val() != "}" {
		l := line{file: c.File(), number: c.Line(), name: strings.ToLower(c.Val())}
		l.hasBlock = l.name == "{"
		for !l.hasBlock && c.NextArg() {
			if c.Val() == "}" {
				return append(lines, l)
			}
			if l.hasBlock = c.Val() == "{"; !l.hasBlock {
				l.args = append(l.args, c.Val())
			}
		}
		if l.hasBlock {
			l.block = readLines(c)
		}
		lines = append(lines, l)
	}
	return lines
}

const unlimited = -1

// option is one keyword that sets something in a T.
type option[T any] struct {
	// usage shows the arguments, for errors.
	usage            string
	minArgs, maxArgs int
	repeats, block   bool
	optionalBlock    bool
	apply            func(target *T, l *line) error
}

// options reads the lines of one block.
type options[T any] map[string]option[T]

func (o options[T]) read(target *T, lines []line) error {
	seen := map[string]int{}
	for i := range lines {
		l := &lines[i]
		known, ok := o[l.name]
		if advice := adviceFor(l); !ok && advice != "" {
			return l.errorf("%s is not an option: %s", l.name, advice)
		}
		if !ok {
			return l.errorf("unknown option %s: expected one of %s", quoteKeyword(l.name), strings.Join(slices.Sorted(maps.Keys(o)), ", "))
		}
		if first, again := seen[l.name]; again && !known.repeats {
			return l.errorf("%s is already set on line %d: expected it once", l.name, first)
		}
		seen[l.name] = l.number
		wrongBlock := l.hasBlock != known.block && !known.optionalBlock
		// The arguments are not shown: they may be a token.
		if len(l.args) < known.minArgs || known.maxArgs != unlimited && len(l.args) > known.maxArgs || wrongBlock {
			return l.errorf("wrong arguments for %s: expected %q", l.name, strings.TrimSpace(l.name+" "+known.usage))
		}
		if err := known.apply(target, l); err != nil {
			if _, placed := err.(placedError); placed { //nolint:errorlint // Only ever returned bare.
				return err
			}
			return l.errorf("%s: %w", l.name, err)
		}
	}
	return nil
}

// placedError already names its file and line.
type placedError struct{ error }

// quoteKeyword shows a mistyped keyword, but not a token that slipped onto a line of its own.
func quoteKeyword(word string) string {
	const longestKeyword = 24
	if len(word) > longestKeyword {
		return fmt.Sprintf("of %d characters", len(word))
	}
	return fmt.Sprintf("%q", word)
}
