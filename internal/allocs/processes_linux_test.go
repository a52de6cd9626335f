package allocs

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAllocationOfAProcess(t *testing.T) {
	const id = "0a1b2c3d-0000-4000-8000-000000000001"
	for name, c := range map[string]struct{ mountinfo, cgroup, want string }{
		"docker":           {"9 8 254:0 /var/lib/nomad/alloc/ID/alloc /alloc rw - ext4 /dev/vda rw", "0::/system.slice/docker-1234.scope", id},
		"raw_exec":         {"9 8 254:0 / / rw - ext4 /dev/vda rw", "0::/nomad.slice/share.slice/ID.web.scope", id},
		"cgroups 1":        {"", "5:freezer:/nomad/ID.web", id},
		"another's volume": {"9 8 254:0 /var/lib/nomad/alloc/ID/alloc /data rw - ext4 /dev/vda rw", "0::/system.slice/docker-1234.scope", ""},
		"the agent":        {"9 8 254:0 /var/lib/nomad/alloc/ID/alloc /var/lib/nomad/alloc/ID/web/alloc rw - ext4 /dev/vda rw", "0::/system.slice/nomad.service", ""},
	} {
		process := t.TempDir()
		for file, content := range map[string]string{"mountinfo": c.mountinfo, "cgroup": c.cgroup} {
			if err := os.WriteFile(filepath.Join(process, file), []byte(strings.ReplaceAll(content, "ID", id)+"\n"), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if got := allocOf(process); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
