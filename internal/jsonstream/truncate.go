package jsonstream

import (
	"errors"
	"io"
)

// maxRun bounds white space and numbers, which a decoder buffers as it does strings.
const maxRun = 64 << 10

// ErrLongRun is the error for input that goes on and on without a string or the end of an object.
var ErrLongRun = errors.New("more than 64 KiB of JSON in a row hold no string")

// Truncate passes JSON on with every string cut to about maxString bytes. Decoders
// buffer a whole string even to skip it, and a job may put any text into a reply.
func Truncate(source io.Reader, maxString int) io.Reader {
	return &truncator{source: source, maxString: maxString}
}

type truncator struct {
	source    io.Reader
	maxString int

	inString, dropping bool
	// length counts the bytes of the present string, or of the run outside of one.
	length int
	// escaped is set after a backslash, and hexDigits are those that a \u still needs.
	escaped   bool
	hexDigits int
}

func (t *truncator) Read(p []byte) (int, error) {
	for {
		n, err := t.source.Read(p)
		kept := 0
		for _, b := range p[:n] {
			t.advance(b)
			if !t.inString && t.length > maxRun {
				return kept, ErrLongRun
			}
			if !t.dropping {
				p[kept] = b
				kept++
			}
		}
		if kept > 0 || n == 0 || err != nil {
			return kept, err
		}
	}
}

func (t *truncator) advance(b byte) {
	t.length++
	switch {
	case t.escaped:
		t.escaped = false
		if b == 'u' {
			t.hexDigits = 4
		}
	case t.hexDigits > 0:
		t.hexDigits--
	case b == '"':
		t.inString, t.dropping, t.length = !t.inString, false, 0
	case t.inString:
		// Only here, so that the cut never falls inside an escape sequence.
		t.escaped, t.dropping = b == '\\', t.length > t.maxString
	case b == '}':
		t.length = 0
	}
}
