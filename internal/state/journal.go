package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/corednsnomad/coredns-nomad/internal/catalog"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/textfile"
)

// The journal of a state file has the changes to its services since it was written, so that one changed instance
// does not cost a whole file. Each line is a checksum, a space and an entry. The checksum covers the entry and the
// checksum before, which for the first line is that of the state file. So a journal fits no other file.
const (
	journalSuffix = ".journal"
	maxJournal    = 1 << 20
	// maxEntryItems are about as many services and registrations as fill a journal.
	maxEntryItems = 4000
	// maxJournalAge bounds what is lost with the journal: to a fault in it, or to an older release after a crash.
	maxJournalAge = 10 * time.Minute
)

// The types of an entry, in version 1.
type (
	entryV1 struct {
		Serial uint32 `json:"serial"`
		// Clusters are those of the state file, in its order.
		Clusters []clusterChangeV1 `json:"clusters"`
	}
	clusterChangeV1 struct {
		AsOf     time.Time         `json:"as_of"`
		Index    uint64            `json:"index"`
		Newest   uint64            `json:"newest,omitzero"`
		Complete uint64            `json:"complete,omitzero"`
		Services []serviceChangeV1 `json:"services,omitempty"`
	}
	serviceChangeV1 struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
		// Set replaces all registrations that have its IDs.
		Set        []registrationV1 `json:"set,omitempty"`
		Removed    []string         `json:"removed,omitempty"`
		Unread     bool             `json:"unread,omitzero"`
		StaleSince time.Time        `json:"stale_since,omitzero"`
	}
)

func nextChecksum(previous string, entry []byte) string {
	sum := sha256.Sum256(append([]byte(previous), entry...))
	return hex.EncodeToString(sum[:])
}

// journal appends to that of a state file which has just been written.
type journal struct {
	statePath string
	// stateFile is that file as it was written, at began.
	stateFile os.FileInfo
	began     time.Time
	checksum  string
	size      int
	// snapshots are what the file and its journal hold. They are kept only until the next entry, a second after a change.
	snapshots []*catalog.Snapshot
}

// newJournal returns nil if the file has gone already.
func newJournal(statePath, checksum string, snapshots []*catalog.Snapshot) *journal {
	stateFile, err := os.Stat(statePath)
	if err != nil {
		return nil
	}
	return &journal{statePath: statePath, stateFile: stateFile, began: time.Now(), checksum: checksum, snapshots: snapshots}
}

var errNeedsFile = errors.New("the change does not fit into the journal")

// append takes the lower-case keys of the services that have changed. After an error the journal is of no further use.
func (j *journal) append(snapshots []*catalog.Snapshot, keys []registry.Key, serial uint32) error {
	entry, room := entryV1{Serial: serial}, maxEntryItems
	for i, after := range snapshots {
		before, status := j.snapshots[i], &after.Status
		if before.NodesVersion != after.NodesVersion || !sameCoverage(&before.Status, status) {
			return errNeedsFile
		}
		change := clusterChangeV1{AsOf: asOf(status), Index: status.Index, Newest: status.Newest, Complete: status.Complete}
		for _, key := range keys {
			if change.Services = appendChanges(change.Services, before.Sources(key), after.Sources(key), &room); room < 0 {
				return errNeedsFile
			}
		}
		if status.Loaded {
			entry.Clusters = append(entry.Clusters, change)
		}
	}
	text, err := json.Marshal(entry, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	j.checksum, j.snapshots = nextChecksum(j.checksum, text), snapshots
	return j.write(slices.Concat([]byte(j.checksum+" "), text, []byte("\n")))
}

// appendChanges stops when it has used up the room for items.
func appendChanges(changes []serviceChangeV1, before, after []registry.Service, room *int) []serviceChangeV1 {
	find := func(list []registry.Service, key registry.Key) registry.Service {
		if at := slices.IndexFunc(list, func(s registry.Service) bool { return s.Key == key }); at >= 0 {
			return list[at]
		}
		return registry.Service{}
	}
	for i, either := range slices.Concat(before, after) {
		was, is := find(before, either.Key), find(after, either.Key)
		if i >= len(before) && !was.Gone() {
			continue // It has had its turn.
		}
		change := serviceChangeV1{Namespace: either.Key.Namespace, Name: either.Key.Service, Unread: is.Unread, StaleSince: is.StaleSince.UTC()}
		for id, r := range is.Registrations.PatchSince(was.Registrations) {
			if *room--; *room < 0 {
				return changes
			} else if r == nil {
				change.Removed = append(change.Removed, id)
			} else {
				change.Set = append(change.Set, registrationV1(*r))
			}
		}
		if len(change.Set)+len(change.Removed) > 0 || was.Unread != is.Unread || !was.StaleSince.Equal(is.StaleSince) {
			changes = append(changes, change)
			*room--
		}
	}
	return changes
}

func (j *journal) write(line []byte) error {
	if !j.hasItsFile() || j.size+len(line) > maxJournal || time.Since(j.began) >= maxJournalAge {
		return errNeedsFile
	}
	out, err := os.OpenFile(j.statePath+journalSuffix, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	_, err = out.Write(line)
	// Another size means that it is not as it was left, and so would not be read this far.
	if end, _ := out.Seek(0, io.SeekCurrent); err == nil && end != int64(j.size+len(line)) {
		err = errNeedsFile
	}
	j.size += len(line)
	return errors.Join(err, out.Sync(), out.Close())
}

// hasItsFile is false once the state file has been removed, replaced or written to.
func (j *journal) hasItsFile() bool {
	now, err := os.Stat(j.statePath)
	return err == nil && os.SameFile(now, j.stateFile) && now.Size() == j.stateFile.Size() && now.ModTime().Equal(j.stateFile.ModTime())
}

// readJournal returns the entries up to the first that is cut short, corrupt or of another file.
// Without the rest the data is only older, and known to be.
func readJournal(statePath, checksum string) (entries []entryV1) {
	file, err := textfile.Open(statePath+journalSuffix, 2*maxJournal)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	all, _ := io.ReadAll(file)
	for line := range bytes.Lines(all) {
		var entry entryV1
		stated, text, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
		if checksum = nextChecksum(checksum, text); checksum != string(stated) || json.Unmarshal(text, &entry) != nil {
			break
		}
		entries = append(entries, entry)
	}
	return entries
}

// replay brings a file that has been read up to date.
func (f *File) replay(entries []entryV1) {
	for i := range f.Clusters {
		cluster, changes := &f.Clusters[i], map[registry.Key][]serviceChangeV1{}
		for _, entry := range entries {
			if len(entry.Clusters) != len(f.Clusters) {
				break
			}
			change, status := entry.Clusters[i], &cluster.Dump.Status
			f.Serial, status.StaleSince = entry.Serial, notAfterNow(change.AsOf)
			status.Index, status.Newest, status.Complete = change.Index, change.Newest, change.Complete
			for _, service := range change.Services {
				key := registry.Key{Namespace: service.Namespace, Service: service.Name}
				changes[key] = append(changes[key], service)
			}
		}
		cluster.apply(changes)
	}
}

func (c *Cluster) apply(changes map[registry.Key][]serviceChangeV1) {
	dump := &c.Dump
	for i, service := range dump.Services {
		dump.Services[i] = changed(service, changes[service.Key])
		delete(changes, service.Key)
	}
	for key, list := range changes {
		// Of a service that Load may have left out, these would be only a few instances.
		if !c.trimmed || dump.Status.Scope.Covers(key.Namespace) {
			dump.Services = append(dump.Services, changed(registry.Service{Key: key}, list))
		}
	}
	dump.Services = slices.DeleteFunc(dump.Services, registry.Service.Gone)
}

func changed(service registry.Service, changes []serviceChangeV1) registry.Service {
	for _, change := range changes {
		set := convert(change.Set, func(r registrationV1) registry.Registration { return registry.Registration(r) })
		service.Registrations, service.Unread, service.StaleSince = service.Registrations.Patch(set, change.Removed), change.Unread, change.StaleSince
	}
	return service
}
