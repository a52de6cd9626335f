package rig

import "regexp"

var runtimeSetting = regexp.MustCompile(`(GOMAXPROCS) *= "(\w+)"`)

var defaultMemory = regexp.MustCompile(`variable "memory" \{[^}]*default *= (\d+)`)

// JobEnvironment returns the shipped job's settings for Go's runtime and for memory.
func JobEnvironment(t T) (env []string) {
	t.Helper()
	job := ReadFile(t, "deploy/system.nomad.hcl")
	for _, match := range runtimeSetting.FindAllStringSubmatch(job, -1) {
		env = append(env, match[1]+"="+match[2])
	}
	if match := defaultMemory.FindStringSubmatch(job); match != nil {
		env = append(env, "COREDNS_MEMORY="+match[1])
	}
	if len(env) != 2 {
		t.Fatalf("the job sets %q, expected GOMAXPROCS and COREDNS_MEMORY", env)
	}
	return env
}
