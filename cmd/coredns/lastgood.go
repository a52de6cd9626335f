package main

import (
	"cmp"
	"errors"
	"io"
	"os"

	"github.com/google/renameio/v2/maybe"
)

// remember keeps the Corefile and this program, now that they have proved good. Both
// are synced before they get their names, since they are needed most after a power cut.
func (f fallbackFiles) remember(corefile []byte) error {
	if f.lastProgram != "" {
		if err := keepProgram(f.lastProgram); err != nil {
			return err
		}
	}
	if f.lastGood == "" {
		return nil
	}
	return maybe.WriteFile(f.lastGood, markAsFallback(corefile), 0o600)
}

// keepProgram copies what runs, even if its path has another file by now.
func keepProgram(path string) error {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer self.Close()
	original, err := self.Stat()
	if err != nil {
		return err
	}
	if kept, err := os.Stat(path); err == nil && kept.Size() == original.Size() && kept.ModTime().Equal(original.ModTime()) {
		return nil
	}

	// The draft has one name, so that crashes do not pile up large files.
	draft := path + ".new"
	_ = os.Remove(draft)
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
	if err != nil {
		return err
	}
	defer os.Remove(draft)
	if err := cmp.Or(copyAndSync(file, self), file.Close(), os.Chtimes(draft, original.ModTime(), original.ModTime())); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

// copyAndSync works in steps, because pages that are not yet on disk count against the task's memory.
func copyAndSync(to *os.File, from io.Reader) error {
	for {
		_, err := io.CopyN(to, from, 8<<20)
		if errors.Is(err, io.EOF) {
			return to.Sync()
		}
		if err := cmp.Or(err, to.Sync()); err != nil {
			return err
		}
	}
}
