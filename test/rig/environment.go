package rig

import "regexp"

var runtimeSetting = regexp.MustCompile(`(GOGC|GOMEMLIMIT|GOMAXPROCS) *= "(\w+)"`)

// JobEnvironment returns the shipped job's settings for Go's runtime.
func JobEnvironment(t T) (env []string) {
	t.Helper()
	for _, match := range runtimeSetting.FindAllStringSubmatch(ReadFile(t, "deploy/system.nomad.hcl"), -1) {
		env = append(env, match[1]+"="+match[2])
	}
	if len(env) != 3 {
		t.Fatalf("the job sets %q, expected GOGC, GOMEMLIMIT and GOMAXPROCS", env)
	}
	return env
}
