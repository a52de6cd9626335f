// Package state keeps record sets on disk, for a start while Nomad is down.
//
// The file has two lines of JSON: a header with the format's version and the
// SHA-256 of the second line, and the data. Every later release must read every
// version that was ever written.
package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/textfile"
)

const (
	formatName = "coredns-nomad-state"
	version    = 1
	// maxSize holds about three million registrations.
	maxSize = 1 << 30
)

// File is what a state file holds.
type File struct {
	// Serial is the last SOA serial that was given out.
	Serial   uint32
	Clusters []Cluster
}

// Cluster is one cluster's share. Data that is current when saved is stale since
// that moment when loaded.
type Cluster struct {
	Name   string
	Origin Origin
	Dump   registry.Dump
}

type header struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	SHA256  string `json:"sha256"`
}

func checksum(body []byte) string {
	sum := sha256.Sum256(body)
	return hex.EncodeToString(sum[:])
}

// Load reads a state file. The error for a missing one is fs.ErrNotExist.
func Load(path string) (File, error) {
	text, err := textfile.Read(path, maxSize)
	if err != nil {
		return File{}, err
	}
	first, body, _ := bytes.Cut(text, []byte("\n"))
	body = bytes.TrimSpace(body)

	var head header
	switch err := json.Unmarshal(first, &head); {
	case err != nil || head.Format != formatName:
		return File{}, errors.New("it is corrupt, or not a state file")
	case head.Version != version:
		return File{}, fmt.Errorf("it has format version %d, from a newer release: this one reads version %d", head.Version, version)
	case head.SHA256 != checksum(body):
		return File{}, errors.New("it is cut short or corrupt: the checksum does not match")
	}
	var stored fileV1
	if err := json.Unmarshal(body, &stored); err != nil {
		return File{}, fmt.Errorf("it is corrupt: %w", err)
	}
	return stored.decode(), nil
}

// Save replaces the file in one step: a crash leaves the old one or the new one.
// Only one Save of a path may run at a time.
func Save(path string, file File) error {
	body, err := json.Marshal(encode(file))
	if err != nil {
		return err
	}
	first, err := json.Marshal(header{Format: formatName, Version: version, SHA256: checksum(body)})
	if err != nil {
		return err
	}
	// A fixed name, so that crashes leave at most one behind.
	draft := path + ".tmp"
	if err := os.Remove(draft); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err = writeLines(draft, first, body); err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft)
		return err
	}
	// Best effort: not every file system can sync a folder.
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = folder.Sync(), folder.Close()
	}
	return nil
}

func writeLines(path string, lines ...[]byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	for _, line := range lines {
		if _, err := file.Write(append(line, '\n')); err != nil {
			return errors.Join(err, file.Close())
		}
	}
	return errors.Join(file.Sync(), file.Close())
}
