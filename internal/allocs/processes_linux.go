package allocs

import (
	"bufio"
	"os"
	"regexp"
	"slices"
	"strconv"
)

const allocID = `([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})`

var (
	// A task with a file system of its own has the allocation's folder mounted at /alloc.
	allocMount = regexp.MustCompile(`^\S+ \S+ \S+ \S*/` + allocID + `/alloc /alloc `)
	// One without, as with raw_exec, is in a control group named ALLOCATION.TASK.
	taskCgroup = regexp.MustCompile(`/` + allocID + `\.`)
)

func (k *linux) allocations(wanted map[int32]bool) map[int32][]string {
	found := map[int32][]string{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.ParseInt(entry.Name(), 10, 32)
		if err != nil {
			continue
		}
		netns := k.netnsOf(int32(pid))
		if !wanted[netns] {
			continue
		}
		allocs := found[netns]
		if alloc := allocOf("/proc/" + entry.Name()); alloc != "" && !slices.Contains(allocs, alloc) {
			allocs = append(allocs, alloc)
		}
		found[netns] = allocs
	}
	return found
}

// allocOf takes a process's folder in /proc, and returns "" if that is no task.
func allocOf(process string) string {
	if alloc := findIn(process+"/mountinfo", allocMount); alloc != "" {
		return alloc
	}
	return findIn(process+"/cgroup", taskCgroup)
}

func findIn(path string, pattern *regexp.Regexp) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		if match := pattern.FindSubmatch(lines.Bytes()); match != nil {
			return string(match[1])
		}
	}
	return ""
}
