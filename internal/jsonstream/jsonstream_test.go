package jsonstream

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func truncated(t *testing.T, text string, limit int) string {
	t.Helper()
	whole, err := io.ReadAll(Truncate(strings.NewReader(text), limit))
	if err != nil {
		t.Fatal(err)
	}
	bytewise, _ := io.ReadAll(Truncate(iotest.OneByteReader(strings.NewReader(text)), limit))
	if string(whole) != string(bytewise) {
		t.Fatalf("%q gives %q at once, and %q byte by byte", text, whole, bytewise)
	}
	return string(whole)
}

func TestTruncate(t *testing.T) {
	for text, want := range map[string]string{
		`{"a":"1234","b":123456}`: `{"a":"1234","b":123456}`,
		`["12345","6"]`:           `["1234","6"]`,
		`["123\"5","6"]`:          `["123\"","6"]`,
		`["1234\"5\\","6"]`:       `["1234","6"]`,
		`["123\u003c5","6"]`:      `["123\u003c","6"]`,
		`["1234\u003c","6"]`:      `["1234","6"]`,
	} {
		if got := truncated(t, text, 4); got != want {
			t.Errorf("%s gives %s, want %s", text, got, want)
		}
	}
}

func FuzzTruncateKeepsJSONValid(f *testing.F) {
	f.Add(`{"a\\":["\ud83d\ude00é\"",1,null]}`, uint8(3))
	f.Fuzz(func(t *testing.T, text string, limit uint8) {
		if len(text) < maxRun && json.Valid([]byte(text)) && !json.Valid([]byte(truncated(t, text, int(limit)))) {
			t.Errorf("%q is no longer valid at %d", text, limit)
		}
	})
}

func TestOnlyRunsThatADecoderWouldBufferAreRefused(t *testing.T) {
	for unit, want := range map[string]error{" ": ErrLongRun, "1": ErrLongRun, "[": ErrLongRun, "{}\n": nil} {
		_, err := io.ReadAll(Truncate(strings.NewReader(strings.Repeat(unit, 2*maxRun)), 8))
		if !errors.Is(err, want) {
			t.Errorf("a run of %q: got %v, want %v", unit, err, want)
		}
	}
}

func TestEach(t *testing.T) {
	for text, want := range map[string][]int{
		`[{"N":1},{},{"N":3}]`: {1, 0, 3}, `null`: {}, `[]`: {},
		`[{"N":1}`: nil, `[{"N":1},]`: nil, `{}`: nil, `[][]`: nil, `[{"N":"1"}]`: nil, ``: nil,
	} {
		decoder := NewDecoder(strings.NewReader(text), 8)
		var got []int
		err := Each(decoder, func(row *struct{ N int }) error {
			got = append(got, row.N)
			return nil
		})
		if err == nil {
			err = End(decoder)
		}
		if (err != nil) != (want == nil) || err == nil && !slices.Equal(got, want) {
			t.Errorf("%q gives %v, %v; want %v", text, got, err, want)
		}
	}
}
