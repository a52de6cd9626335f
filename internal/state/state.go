// Package state keeps record sets on disk, for a start while Nomad is down.
//
// The file has two lines of JSON: a header with the format's version and the
// SHA-256 of the second line, and the data. Every later release must read every
// version that was ever written.
package state

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/textfile"
)

const (
	formatName = "coredns-nomad-state"
	version    = 1
	// maxSize holds about three million registrations. It bounds time; memory has its own limit.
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
	// trimmed is set if Load has left out services.
	trimmed bool
}

type header struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	SHA256  string `json:"sha256"`
}

// bodyHash is the SHA-256 of what is written to it, up to the last closing brace:
// an editor may have changed the line's end.
type bodyHash struct {
	hash hash.Hash
	sum  []byte
	size int64
}

func (h *bodyHash) Write(p []byte) (int, error) {
	end := bytes.LastIndexByte(p, '}') + 1
	if end > 0 {
		h.hash.Write(p[:end])
		h.sum = h.hash.Sum(h.sum[:0])
	}
	h.hash.Write(p[end:])
	h.size += int64(len(p))
	return len(p), nil
}

// Load reads a state file and its journal, but for the services that would take more than memoryLimit
// bytes to serve: their namespaces leave the scope. The error for a missing file is fs.ErrNotExist.
func Load(path string, memoryLimit int) (File, error) {
	text, err := textfile.Open(path, maxSize)
	if err != nil {
		return File{}, err
	}
	defer func() { _ = text.Close() }()
	in := bufio.NewReader(text)
	head, err := readHeader(in)
	if err != nil {
		return File{}, err
	}
	body := &bodyHash{hash: sha256.New()}
	file, err := readV1(io.TeeReader(in, body), memoryLimit)
	if tooLarge, ok := errors.AsType[memoryError](err); ok {
		return File{}, tooLarge
	}
	if err != nil {
		return File{}, fmt.Errorf("it is cut short or corrupt, within its first %d bytes", body.size)
	}
	if head.SHA256 != hex.EncodeToString(body.sum) {
		return File{}, errors.New("it is corrupt: the checksum does not match")
	}
	file.replay(readJournal(path, head.SHA256))
	return file, nil
}

// readHeader reads no more of the first line than fits the buffer, and the white space after it.
func readHeader(in *bufio.Reader) (header, error) {
	var head header
	line, _ := in.ReadSlice('\n')
	if err := json.Unmarshal(line, &head); err != nil || head.Format != formatName {
		return head, errors.New("it is corrupt, or not a state file")
	}
	if head.Version != version {
		return head, fmt.Errorf("it has format version %d, from a newer release: this one reads version %d", head.Version, version)
	}
	start, _ := in.Peek(in.Size())
	_, err := in.Discard(len(start) - len(bytes.TrimLeft(start, " \t\r\n")))
	return head, err
}

// save replaces the file in one step: a crash leaves the old one or the new one.
// It returns the checksum. Only one save of a path may run at a time.
func save(path string, file File) (checksum string, err error) {
	// A fixed name, so that crashes leave at most one behind.
	temporary := path + ".tmp"
	if err := os.Remove(temporary); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	out, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return "", err
	}
	body := &bodyHash{hash: sha256.New()}
	err = errors.Join(write(out, file, body), out.Close())
	if err == nil {
		err = os.Rename(temporary, path)
	}
	if err != nil {
		_ = os.Remove(temporary)
		return "", err
	}
	// Best effort: not every file system can sync a folder.
	if folder, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = folder.Sync(), folder.Close()
	}
	// Only now, since a power cut could have brought back the old file. A journal that stays does not fit the new one.
	_ = os.Remove(path + journalSuffix)
	return hex.EncodeToString(body.sum), nil
}

// write leaves room for the header, and fills it in when the checksum is known.
func write(out *os.File, file File, body *bodyHash) error {
	room := int64(len(headerLine(make([]byte, sha256.Size))))
	buffered := bufio.NewWriterSize(io.NewOffsetWriter(out, room), 64<<10)
	if err := writeV1(io.MultiWriter(body, buffered), file); err != nil {
		return err
	}
	if room+body.size >= maxSize {
		return fmt.Errorf("it would be larger than the limit of %d MiB", maxSize>>20)
	}
	_ = buffered.WriteByte('\n') // Flush reports the error.
	if err := buffered.Flush(); err != nil {
		return err
	}
	if _, err := out.Write(headerLine(body.sum)); err != nil {
		return err
	}
	return out.Sync()
}

func headerLine(sum []byte) []byte {
	return fmt.Appendf(nil, `{"format":%q,"version":%d,"sha256":"%x"}`+"\n", formatName, version, sum)
}

func convert[From, To any](list []From, one func(From) To) []To {
	converted := make([]To, len(list))
	for i := range list {
		converted[i] = one(list[i])
	}
	return converted
}
