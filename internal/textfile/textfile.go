// Package textfile reads the files that an operator names, in bounded time and memory.
package textfile

import (
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Read returns the text of a regular file of at most limit bytes, without a byte order mark.
func Read(path string, limit int64) ([]byte, error) {
	text, err := Open(path, limit)
	if err != nil {
		return nil, err
	}
	defer func() { _ = text.Close() }()
	return io.ReadAll(text)
}

// Open is like Read, for a file that is decoded as a stream.
func Open(path string, limit int64) (io.ReadCloser, error) {
	// Without O_NONBLOCK, opening a FIFO waits for a writer.
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if err := check(file, limit); err != nil {
		_ = file.Close()
		return nil, err
	}
	text := transform.NewReader(io.LimitReader(file, limit), unicode.BOMOverride(transform.Nop))
	return struct {
		io.Reader
		io.Closer
	}{text, file}, nil
}

func check(file *os.File, limit int64) error {
	info, err := file.Stat()
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", file.Name())
	case info.Size() > limit:
		return fmt.Errorf("%s is larger than %d KiB", file.Name(), limit>>10)
	}
	return nil
}
