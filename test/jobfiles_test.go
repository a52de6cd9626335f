package e2e

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// parseJob reads the job as nomad job run does, and returns its task, or else the refusal.
// It submits nothing, since the defaults would use this machine's port 53.
func parseJob(t *testing.T, variables ...string) (task *api.Task, refusal string) {
	t.Helper()
	args := []string{"job", "run", "-output"}
	for _, variable := range variables {
		args = append(args, "-var", variable)
	}
	cmd := exec.Command(rig.Tool(t, "nomad"), append(args, rig.RepoPath(t, "deploy/system.nomad.hcl"))...)
	cmd.Env = append(rig.CleanEnv(), "NOMAD_ADDR=http://"+rig.Loopback(rig.Port(t)))
	out, err := cmd.CombinedOutput()
	if err != nil {
		return nil, strings.Join(strings.Fields(string(out)), " ")
	}
	var parsed struct{ Job api.Job }
	rig.Must(t, json.Unmarshal(out, &parsed))
	return parsed.Job.TaskGroups[0].Tasks[0], ""
}

func mustParseJob(t *testing.T, variables ...string) *api.Task {
	t.Helper()
	task, refusal := parseJob(t, variables...)
	if task == nil {
		t.Fatal(refusal)
	}
	return task
}

func TestJobFilesAreClosedByDefault(t *testing.T) {
	t.Parallel()
	const private = "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 169.254.0.0/16 100.64.0.0/10 ::1/128 fc00::/7 fe80::/10"
	corefile := strings.Join(strings.Fields(*mustParseJob(t).Templates[0].EmbeddedTmpl), " ")
	for _, want := range []string{"nomad nomad { allow " + private + " address", "{$NOMAD_ADDR_metrics} acl { block } }"} {
		if !strings.Contains(corefile, want) {
			t.Errorf("by default the job must answer private networks only, and resolve no other names. It lacks %q:\n%s", want, corefile)
		}
	}
}

func TestJobFilesRefuseWhatCouldNotStart(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ variables, want string }{
		{`upstreams=["/etc/resolv.conf"]`, "would loop"},
		{`upstreams=["dns.example.com"]`, "IP or IP:PORT"},
		{"driver=docker", "needs -var image"},
		{"allow=[]", "at least one network"},
		{"driver=rawexec", "raw_exec, exec or docker"},
		{"bind=[]", "at least one address"},
		{`allow=["10.0.0.0/33"]`, "IP/BITS"},
		{`hosts={"db.example.com"="10.0.0"}`, "one IP address"},
		{`hosts={"db'example"="10.0.0.1"}`, "DNS name"},
		{`hosts={"db..example"="10.0.0.1"}`, "DNS name"},
		{`hosts={""="10.0.0.1"}`, "DNS name"},
		{"artifact=http://10.0.0.2/coredns", "needs -var checksum"},
		{"artifact=http://10.0.0.2/coredns checksum=sha256:0 driver=docker image=dns:1", "no artifact"},
		{"consul_agent=127.0.0.1:8600", "needs -var consul_domain"},
		{`upstreams=["10.0.0"]`, "IP or IP:PORT"},
		{`upstreams=["10.0.0.2:"]`, "IP or IP:PORT"},
		{"consul_domain=consul consul_agent=localhost:8600", "as IP:PORT"},
		{"consul_domain=consul consul_agent=127.0.0.1", "as IP:PORT"},
		{"consul_domain=consul,dc1", "one DNS name"},
		{`options=["node_names"]`, "The job sets node_names itself"},
		{`options=["Virtual"] virtual=true`, "The job sets virtual itself"},
		{`options=["fallthrough"] consul_domain=consul consul_agent=[::1]:8600`, "The job sets fallthrough itself"},
	} {
		if _, refusal := parseJob(t, strings.Fields(test.variables)...); !strings.Contains(refusal, test.want) {
			t.Errorf("%s: got the refusal %q, want %q", test.variables, refusal, test.want)
		}
	}
}

func TestAnOptionReplacesTheJobsOwn(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		options, word string
		want          int
	}{
		{`"state /var/lib/dns.state"`, "nomad.state", 0},
		{`"token secret"`, "token_file", 0},
		{`"token_file /run/token"`, "token_file", 1},
		{`"cluster eu {", "token secret", "}"`, "token_file", 1},
		{`"explain"`, "explain", 1},
		{`"Health 1s"`, "health", 0},
		{`"cluster eu {\nhealth\n}"`, "health", 2},
		{`"locality  near home"`, "node={$NODE_ID}", 0},
	} {
		corefile := *mustParseJob(t, "options=["+test.options+"]").Templates[0].EmbeddedTmpl
		if got := strings.Count(corefile, test.word); got != test.want {
			t.Errorf("%s has %q %d times, want %d:\n%s", test.options, test.word, got, test.want, corefile)
		}
	}
}

func TestSystemJobServesAConsulDomainOnceHoweverItIsWritten(t *testing.T) {
	t.Parallel()
	task := mustParseJob(t, "consul_domain=Consul.", `options=["consul_zone consul shop"]`,
		`upstreams=["10.0.0.2", "10.0.0.3:5353", "fd00::1", "[fd00::1]:53"]`)
	for _, template := range task.Templates {
		corefile := strings.ToLower(*template.EmbeddedTmpl)
		if !strings.Contains(corefile, "nomad:53 consul:53 {") || strings.Contains(corefile, "*\n") || strings.Count(corefile, "consul_zone") > 1 {
			t.Errorf("%s:\n%s", *template.DestPath, corefile)
		}
	}
}
