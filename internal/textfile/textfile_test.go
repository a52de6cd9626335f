package textfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

const limit = 1 << 10

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestRead(t *testing.T) {
	full := strings.Repeat("x", limit)
	for name, test := range map[string]struct{ content, want string }{
		"empty":        {"", ""},
		"plain":        {"ab\r\n", "ab\r\n"},
		"UTF-8 BOM":    {"\ufeffab", "ab"},
		"UTF-16 BOM":   {"\xff\xfea\x00b\x00", "ab"},
		"at the limit": {full, full},
	} {
		if got, err := Read(write(t, test.content), limit); err != nil || string(got) != test.want {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, test.want)
		}
	}
}

func TestReadRefuses(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]string{
		fifo:                                   "is not a regular file",
		t.TempDir():                            "is not a regular file",
		write(t, strings.Repeat("x", limit+1)): "is larger than 1 KiB",
	} {
		if _, err := Read(path, limit); err == nil || err.Error() != path+" "+want {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
	if _, err := Read(fifo+".missing", limit); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file: got %v", err)
	}
}
