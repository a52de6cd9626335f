package allocs

import (
	"encoding/json"
	"fmt"

	"github.com/google/renameio/v2/maybe"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/textfile"
)

const (
	fileVersion = 1
	// maxFile holds over 2,000 allocations with the longest names.
	maxFile = 1 << 20
)

// file has no addresses, so it is as true after a reboot as before.
type file struct {
	Version     int                       `json:"version"`
	Allocations map[string]registry.Owner `json:"allocations"`
}

func load(path string) (map[string]registry.Owner, error) {
	text, err := textfile.Read(path, maxFile)
	if err != nil {
		return nil, err
	}
	var read file
	if err := json.Unmarshal(text, &read); err != nil {
		return nil, err
	}
	if read.Version != fileVersion {
		return nil, fmt.Errorf("its version is %d, expected %d", read.Version, fileVersion)
	}
	return read.Allocations, nil
}

func save(path string, owners map[string]registry.Owner) error {
	text, err := json.Marshal(file{fileVersion, owners})
	if err != nil {
		return err
	}
	return maybe.WriteFile(path, text, 0o600)
}
