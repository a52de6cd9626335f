package state

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

const plenty = 1 << 30

func allocated(during func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	during()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestJunkIsRefusedInLittleMemory(t *testing.T) {
	const size, memoryLimit = 16 << 20, 256 << 10
	head := strings.SplitAfter(fixtureText(t), "\n")[0]
	for name, row := range map[string]struct{ start, unit, want string }{
		"one long line":    {"", "x", "not a state file"},
		"after a header":   {head, "x", "corrupt"},
		"white space":      {head, " ", "corrupt"},
		"an endless text":  {head + `{"clusters":[{"name":"`, "x", "corrupt"},
		"an endless depth": {head + `{"x":`, "[", "corrupt"},
		"clusters":         {head + `{"clusters":[`, "{},", "for records"},
		"services":         {head + `{"clusters":[{"services":[`, "{},", "for records"},
		"registrations":    {head + `{"clusters":[{"services":[{"registrations":[`, "{},", "for records"},
		"tags":             {head + `{"clusters":[{"services":[{"registrations":[{"tags":[`, `"",`, "for records"},
		"nodes":            {head + `{"clusters":[{"nodes":[`, "{},", "for records"},
	} {
		path := filepath.Join(t.TempDir(), "state")
		if err := os.WriteFile(path, []byte(row.start+strings.Repeat(row.unit, size/len(row.unit))), 0o600); err != nil {
			t.Fatal(err)
		}
		var err error
		cost := allocated(func() { _, err = Load(path, memoryLimit) })
		if err == nil || !strings.Contains(err.Error(), row.want) || cost > size/4 {
			t.Errorf("%s: got %v with %d KiB allocated, want %q", name, err, cost>>10, row.want)
		}
	}
}

func TestFIFOIsRefused(t *testing.T) {
	path := filepath.Join(t.TempDir(), "state")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(path, plenty); err == nil || !strings.Contains(err.Error(), "not a regular file") {
		t.Errorf("got %v", err)
	}
}

// largeFile has two instances of each service, on a thousand nodes.
func largeFile(services int) File {
	dump := registry.Dump{Status: version1.Clusters[0].Dump.Status}
	for s := range services {
		service := registry.Service{Key: registry.Key{Namespace: "default", Service: fmt.Sprint("svc-", s)}}
		for i := 2 * s; i < 2*s+2; i++ {
			alloc := fmt.Sprintf("%036d", i)
			service.Registrations = registry.RegistrationsOf(append(service.Registrations.Slice(), registry.Registration{
				ID: "_nomad-task-" + alloc + "-group-g-" + service.Key.Service + "-http", Job: service.Key.Service, Alloc: alloc,
				Node: fmt.Sprintf("%036d", i%1000), Datacenter: "dc1", Tags: []string{"a", "b"},
				Address: fmt.Sprintf("10.0.%d.%d", i%1000/250, i%250), Port: 8080, Created: 17,
			})...)
		}
		dump.Services = append(dump.Services, service)
	}
	return File{Clusters: []Cluster{{Name: "home", Dump: dump}}}
}

func TestLargeFileIsSavedAsAStreamAndLoadsWhole(t *testing.T) {
	const services = 10_000
	path, file := filepath.Join(t.TempDir(), "state"), largeFile(services)
	var err error
	cost := allocated(func() { _, err = save(path, file) })
	if err != nil {
		t.Fatal(err)
	}
	if info, _ := os.Stat(path); int64(cost) > info.Size()/2 {
		t.Errorf("saving %d KiB allocated %d KiB", info.Size()>>10, cost>>10)
	}
	// A fifth of the limit under the shipped job, for a fifth of 50,000 services.
	if got, err := Load(path, 84<<20/5); err != nil || !reflect.DeepEqual(got, file) {
		t.Errorf("the file came back changed, or not at all: %v", err)
	}
}

func TestAFileWithMoreThanFitsLosesOnlyFromItsLargestNamespaces(t *testing.T) {
	const limit = 1 << 20
	path, file := filepath.Join(t.TempDir(), "state"), largeFile(5000)
	file.Clusters[0].Origin, file.Clusters[0].Dump.Status.Scope = version1.Clusters[0].Origin, registry.Scope{}
	services := file.Clusters[0].Dump.Services
	for i := 0; i < len(services); i += 50 {
		services[i].Key.Namespace = "modest"
	}
	if _, err := save(path, file); err != nil {
		t.Fatal(err)
	}
	for _, share := range []int{limit, limit / 2} {
		account := memory.Open(memory.Records, share, silent{})
		dump := Files{}.Restore(path, file.Clusters[0], limit, account, silent{})
		modest := 0
		for _, service := range dump.Services {
			modest += strings.Count(service.Key.Namespace, "modest")
		}
		if scope := dump.Status.Scope; modest != 100 || !scope.Covers("modest") || scope.Covers("default") || dump.Size() > share || dump.Size() < share*3/4 {
			t.Errorf("in %d bytes: %d modest services, %d bytes, the scope %+v", share, modest, dump.Size(), scope)
		}
		if !memory.Report()[0].Exhausted {
			t.Error("no refusal was reported")
		}
		account.Close()
	}
}

type silent struct{ registry.Logger }

func (silent) Infof(string, ...any)  {}
func (silent) Errorf(string, ...any) {}

func BenchmarkState(b *testing.B) {
	for _, services := range []int{5_000, 50_000} {
		path, file := filepath.Join(b.TempDir(), "state"), largeFile(services)
		for _, step := range []struct {
			name string
			run  func() error
		}{
			{"save", func() error { _, err := save(path, file); return err }},
			{"load", func() error { _, err := Load(path, plenty); return err }},
		} {
			b.Run(fmt.Sprintf("%s/registrations=%d", step.name, 2*services), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := step.run(); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
