package capture

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// flushCaches has the node's systemd-resolved forget its answers. If it has asked for one of
// our names before capture began, as after a boot, it would keep the denial for up to two hours.
func (*table) flushCaches() {
	ownNetwork, _ := os.Readlink("/proc/self/ns/net")
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		program, _ := os.Readlink(process + "/exe")
		if filepath.Base(program) != "systemd-resolved" {
			continue
		}
		pid, _ := strconv.Atoi(filepath.Base(process))
		if network, _ := os.Readlink(process + "/ns/net"); network == ownNetwork {
			_ = syscall.Kill(pid, syscall.SIGUSR2)
		}
	}
}
