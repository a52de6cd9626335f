package e2e

import (
	"encoding/json"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/jobconfig"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// parseJob reads the job as nomad job run does, and returns it, or else the refusal.
// It submits nothing, since the defaults would use this machine's port 53.
func parseJob(t *testing.T, variables ...string) (job *api.Job, refusal string) {
	t.Helper()
	var args []string
	for _, variable := range variables {
		args = append(args, "-var", variable)
	}
	return parseJobWith(t, append(args, rig.RepoPath(t, "deploy/system.nomad.hcl"))...)
}

func parseJobWith(t *testing.T, args ...string) (job *api.Job, refusal string) {
	t.Helper()
	cmd := exec.Command(rig.Tool(t, "nomad"), append([]string{"job", "run", "-output"}, args...)...)
	cmd.Env = append(rig.CleanEnv(), "NOMAD_ADDR=http://"+rig.Loopback(rig.Port(t)))
	out, err := cmd.CombinedOutput()
	if err != nil {
		return nil, strings.Join(strings.Fields(string(out)), " ")
	}
	var parsed struct{ Job api.Job }
	rig.Must(t, json.Unmarshal(out, &parsed))
	return &parsed.Job, ""
}

func mustParseJob(t *testing.T, variables ...string) *api.Job {
	t.Helper()
	job, refusal := parseJob(t, variables...)
	if job == nil {
		t.Fatal(refusal)
	}
	return job
}

// internal/jobconfig tests what the program makes of these.
func TestTheJobIsClosedByDefault(t *testing.T) {
	const private = "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 169.254.0.0/16 100.64.0.0/10 ::1/128 fc00::/7 fe80::/10"
	task := mustParseJob(t).TaskGroups[0].Tasks[0]
	t.Setenv("BIND", task.Env["BIND"])
	t.Setenv("BIND_IF_FREE", task.Env["BIND_IF_FREE"])
	variables, err := jobconfig.Read(rig.WriteFile(t, rig.Dir(t), "job.json", *task.Templates[0].EmbeddedTmpl))
	rig.Must(t, err)
	if strings.Join(variables.Allow, " ") != private || strings.Join(variables.Bind, " ") != "${NOMAD_IP_dns}" || variables.BindIfFree != "127.0.0.1" {
		t.Errorf("got %+v", variables)
	}
}

func TestTheJobIsShortAndHasOneTask(t *testing.T) {
	t.Parallel()
	job := mustParseJob(t, "agent=http://127.0.0.1:4646", `publish={"example.com"=[]}`)
	if lines := strings.Count(rig.ReadFile(t, "deploy/system.nomad.hcl"), "\n"); lines > 360 || len(job.TaskGroups[0].Tasks) != 1 {
		t.Errorf("got %d lines and %d tasks", lines, len(job.TaskGroups[0].Tasks))
	}
}

func TestTheJobAndItsVariablesMayBeSavedOnWindows(t *testing.T) {
	t.Parallel()
	parse := func(start, lineEnd string) *api.Job {
		dir := rig.Dir(t)
		save := func(name string) string {
			return rig.WriteFile(t, dir, name, start+strings.ReplaceAll(rig.ReadFile(t, "deploy/"+name), "\n", lineEnd))
		}
		job, refusal := parseJobWith(t, "-var-file", save("coredns.vars"), save("system.nomad.hcl"))
		if job == nil {
			t.Fatal(refusal)
		}
		return job
	}
	if got, want := parse("\ufeff", "\r\n").TaskGroups[0], parse("", "\n").TaskGroups[0]; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got.Tasks[0], want.Tasks[0])
	}
}

func TestVariablesForNomadItself(t *testing.T) {
	t.Parallel()
	job := mustParseJob(t, "memory=1024", "max_parallel=5", "host_network=private")
	group := job.TaskGroups[0]
	if task := group.Tasks[0]; *task.Resources.MemoryMB != 1024 || task.Env["COREDNS_MEMORY"] != "1024" || *job.Update.MaxParallel != 5 {
		t.Errorf("got the memory %d and %s, and max_parallel %d", *task.Resources.MemoryMB, task.Env["COREDNS_MEMORY"], *job.Update.MaxParallel)
	}
	for _, port := range slices.Concat(group.Networks[0].ReservedPorts, group.Networks[0].DynamicPorts) {
		if port.HostNetwork != "private" {
			t.Errorf("got the port %+v", port)
		}
	}
	if job.Constraints[0].LTarget != "${attr.kernel.name}" || job.Constraints[0].RTarget != "linux" {
		t.Errorf("got the constraints %+v", job.Constraints)
	}
}

func TestTheJobRefusesWhatCouldNotStartAndNamesTheEntry(t *testing.T) {
	t.Parallel()
	checksum := "sha256:" + strings.Repeat("0A", 32)
	for _, test := range []struct{ variables, want string }{
		{`upstreams=["10.0.0.2","/etc/resolv.conf"]`, "'/etc/resolv.conf' must be IP or IP:PORT"},
		{`upstreams=["dns.example.com"]`, "'dns.example.com' must be IP"},
		{`upstreams=["10.0.0"]`, "'10.0.0' must be IP"},
		{`upstreams=["10.0.0.2:"]`, "'10.0.0.2:' must be IP"},
		{`forward={"corp.example"=["10.0.0.5","ns1"]}`, "'ns1' must be IP"},
		{`forward={"corp.example"=[]}`, "'corp.example' has no resolver"},
		{`forward={"*.corp.example"=["10.0.0.5"]}`, "'*.corp.example' is no DNS name"},
		{"driver=docker", "needs the variable image"},
		{"driver=rawexec", "'rawexec', and must be raw_exec, exec or docker"},
		{"bind=[]", "at least one address"},
		{"allow=[]", "at least one network"},
		{`allow=["10.0.0.0/8","10.0.0.0/33"]`, "'10.0.0.0/33' is no network"},
		{`hosts={"db.example.com"="10.0.0"}`, "'10.0.0' is no IP address"},
		{`hosts={"db'example"="10.0.0.1"}`, "'db'example' is no DNS name"},
		{`hosts={"db..example"="10.0.0.1"}`, "'db..example' is no DNS name"},
		{`hosts={""="10.0.0.1"}`, "'' is no DNS name"},
		{"artifact=http://10.0.0.2/coredns", "needs the variable checksum"},
		{"artifact=http://10.0.0.2/coredns checksum=" + checksum + " driver=docker image=dns:1", "no artifact"},
		{"artifact=http://10.0.0.2/coredns checksum=sha256:0abc", "'sha256:0abc' must be sha256: and 64 digits"},
		{"artifact=http://10.0.0.2/coredns checksum=x86_64=" + checksum, "'x86_64' is no architecture"},
		{"consul_agent=127.0.0.1:8600", "needs the variable consul_domain"},
		{"consul_domain=consul consul_agent=localhost:8600", "'localhost:8600', and must be IP:PORT"},
		{"consul_domain=consul consul_agent=127.0.0.1", "'127.0.0.1', and must be IP:PORT"},
		{"consul_domain=consul,dc1", "'consul,dc1' is no DNS name"},
		{"memory=64", "64, and must be at least 128"},
		{"max_parallel=0", "0, and must be at least 1"},
		{"virtual_range=244.0.0.0", "'244.0.0.0', and must be an IPv4 network"},
		{`options=["node_names"]`, "leave it out of options: node_names"},
		{`options=["Virtual"] virtual=true`, "leave it out of options: Virtual"},
		{`options=["fallthrough"] consul_domain=consul consul_agent=[::1]:8600`, "leave it out of options: fallthrough"},
	} {
		if _, refusal := parseJob(t, strings.Fields(test.variables)...); !strings.Contains(refusal, test.want) {
			t.Errorf("%s: got the refusal %q, want %q", test.variables, refusal, test.want)
		}
	}
	mustParseJob(t, `upstreams=["10.0.0.2", "10.0.0.3:5353", "fd00::1", "[fd00::1]:53"]`, `forward={"10.in-addr.arpa."=["10.0.0.5"]}`,
		"artifact=http://10.0.0.2/coredns", "checksum=amd64="+checksum+" arm64="+checksum)
}
