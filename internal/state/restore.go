package state

import (
	"errors"
	"io/fs"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Files holds the state files that one start-up has read, by path.
type Files map[string]File

// Restore returns a file's data for the cluster of that name and origin, if it has any.
// It fits the cluster's account. The limit is for all the file's clusters.
func (f Files) Restore(path string, wanted Cluster, memoryLimit int, account *memory.Account, log registry.Logger) registry.Dump {
	if _, read := f[path]; !read && path != "" {
		file, err := Load(path, memoryLimit)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			log.Warningf("Ignoring the state file %q: %v. It is replaced after the first sync", path, err)
		}
		f[path] = file
	}
	foreign := false
	for _, saved := range f[path].Clusters {
		if saved.Name == wanted.Name && saved.Origin.Same(wanted.Origin) {
			if saved.Dump.Trim(account.Limit()) || saved.trimmed {
				_ = account.Refuse("the state file %q has more than fits, so some names answer SERVFAIL", path)
			}
			log.Infof("Loaded %d services from the state file %q, %s old", len(saved.Dump.Services), path, saved.Dump.Status.Age().Round(time.Second))
			return saved.Dump
		}
		foreign = foreign || saved.Name == wanted.Name
	}
	if foreign {
		log.Warningf("Ignoring the state file %q: it is from another cluster or configuration "+
			"(address, region, namespaces or filter). It is replaced after the first sync", path)
	}
	return registry.Dump{}
}
