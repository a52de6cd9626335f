package e2e

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// parseJob reads a job of deploy/ as nomad job run does, and returns its first task, or else the refusal.
// It submits nothing, since the defaults would use this machine's port 53.
func parseJob(t *testing.T, job string, variables ...string) (task *api.Task, refusal string) {
	t.Helper()
	args := []string{"job", "run", "-output"}
	for _, variable := range variables {
		args = append(args, "-var", variable)
	}
	cmd := exec.Command(rig.Tool(t, "nomad"), append(args, rig.RepoPath(t, "deploy/"+job+".nomad.hcl"))...)
	cmd.Env = append(rig.CleanEnv(), "NOMAD_ADDR=http://"+rig.Loopback(rig.Port(t)))
	out, err := cmd.CombinedOutput()
	if err != nil {
		return nil, strings.Join(strings.Fields(string(out)), " ")
	}
	var parsed struct{ Job api.Job }
	rig.Must(t, json.Unmarshal(out, &parsed))
	return parsed.Job.TaskGroups[0].Tasks[0], ""
}

func mustParseJob(t *testing.T, job string, variables ...string) *api.Task {
	t.Helper()
	task, refusal := parseJob(t, job, variables...)
	if task == nil {
		t.Fatal(refusal)
	}
	return task
}

func TestJobFilesAreClosedByDefault(t *testing.T) {
	t.Parallel()
	for _, job := range []string{"system", "coredns", "coredns-pollers"} {
		corefile := *mustParseJob(t, job).Templates[0].EmbeddedTmpl
		if strings.Contains(corefile, "cache") || strings.Contains(corefile, "/0") || !strings.Contains(corefile, "allow net 127.0.0.0/8") {
			t.Errorf("by default %s must resolve no other names, and answer private networks only:\n%s", job, corefile)
		}
	}
}

func TestOlderJobFilesConfigureEachDriver(t *testing.T) {
	t.Parallel()
	for _, job := range []string{"coredns", "coredns-pollers"} {
		for driver, want := range map[string]string{
			"exec":   "map[args:[-conf ${NOMAD_TASK_DIR}/Corefile] command:/usr/local/bin/coredns]",
			"docker": "map[args:[-conf ${NOMAD_TASK_DIR}/Corefile] image:dns:1 network_mode:host]",
		} {
			if got := fmt.Sprint(mustParseJob(t, job, "driver="+driver, "image=dns:1").Config); got != want {
				t.Errorf("%s with %s: got %s, want %s", job, driver, got, want)
			}
		}
	}
}

func TestJobFilesRefuseWhatCouldNotStart(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ jobs, variables, want string }{
		{"system coredns", `upstreams=["/etc/resolv.conf"]`, "would loop"},
		{"system coredns", `upstreams=["dns.example.com"]`, "IP or IP:PORT"},
		{"system coredns coredns-pollers", "driver=docker", "needs -var image"},
		{"system coredns coredns-pollers", "allow=[]", "at least one network"},
		{"coredns-pollers", "interval=often", "duration"},
		{"coredns-pollers", "rate=0", "1 to 10000"},
		{"coredns-pollers", "max_stale=never", "or none"},
		{"system", "driver=rawexec", "raw_exec, exec or docker"},
		{"system", "bind=[]", "at least one address"},
		{"system", `allow=["10.0.0.0/33"]`, "IP/BITS"},
		{"system", `hosts={"db.example.com"="10.0.0"}`, "one IP address"},
		{"system", `hosts={"db'example"="10.0.0.1"}`, "DNS name"},
		{"system", `hosts={"db..example"="10.0.0.1"}`, "DNS name"},
		{"system", `hosts={""="10.0.0.1"}`, "DNS name"},
		{"system", "artifact=http://10.0.0.2/coredns", "needs -var checksum"},
		{"system", "artifact=http://10.0.0.2/coredns checksum=sha256:0 driver=docker image=dns:1", "no artifact"},
		{"system", "consul_agent=127.0.0.1:8600", "needs -var consul_domain"},
		{"system", `upstreams=["10.0.0"]`, "IP or IP:PORT"},
		{"system", `upstreams=["10.0.0.2:"]`, "IP or IP:PORT"},
		{"system", "consul_domain=consul consul_agent=localhost:8600", "as IP:PORT"},
		{"system", "consul_domain=consul consul_agent=127.0.0.1", "as IP:PORT"},
		{"system", "consul_domain=consul,dc1", "one DNS name"},
		{"system", `options=["node_names"]`, "The job sets node_names itself"},
		{"system", `options=["Virtual"] virtual=true`, "The job sets virtual itself"},
		{"system", `options=["fallthrough"] consul_domain=consul consul_agent=[::1]:8600`, "The job sets fallthrough itself"},
	} {
		for job := range strings.FieldsSeq(test.jobs) {
			if _, refusal := parseJob(t, job, strings.Fields(test.variables)...); !strings.Contains(refusal, test.want) {
				t.Errorf("%s with %s: got the refusal %q, want %q", job, test.variables, refusal, test.want)
			}
		}
	}
}

func TestAnOptionReplacesTheJobsOwn(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		job, options, word string
		want               int
	}{
		{"coredns-pollers", `"max_stale 1h"`, "max_stale", 1},
		{"coredns-pollers", `"cluster eu {", "max_stale 1h", "}"`, "max_stale", 2},
		{"coredns-pollers", `"token secret"`, "token_file", 0},
		{"coredns", `"\tSTATE /var/lib/dns.state"`, "nomad.state", 0},
		{"coredns", `"locality near home"`, "locality near", 1},
		{"coredns", `"locality nearby home"`, "locality near ", 1},
		{"system", `"state /var/lib/dns.state"`, "nomad.state", 0},
		{"system", `"token secret"`, "token_file", 0},
		{"system", `"token_file /run/token"`, "token_file", 1},
		{"system", `"cluster eu {", "token secret", "}"`, "token_file", 1},
		{"system", `"explain"`, "explain", 1},
		{"system", `"Health 1s"`, "health", 0},
		{"system", `"cluster eu {\nhealth\n}"`, "health", 2},
		{"system", `"locality  near home"`, "node={$NODE_ID}", 0},
	} {
		corefile := *mustParseJob(t, test.job, "options=["+test.options+"]").Templates[0].EmbeddedTmpl
		if got := strings.Count(corefile, test.word); got != test.want {
			t.Errorf("%s with %s has %q %d times, want %d:\n%s", test.job, test.options, test.word, got, test.want, corefile)
		}
	}
}

func TestSystemJobServesAConsulDomainOnceHoweverItIsWritten(t *testing.T) {
	t.Parallel()
	task := mustParseJob(t, "system", "consul_domain=Consul.", `options=["consul_zone consul shop"]`,
		`upstreams=["10.0.0.2", "10.0.0.3:5353", "fd00::1", "[fd00::1]:53"]`)
	for _, template := range task.Templates {
		corefile := strings.ToLower(*template.EmbeddedTmpl)
		if !strings.Contains(corefile, "nomad:53 consul:53 {") || strings.Contains(corefile, "*\n") || strings.Count(corefile, "consul_zone") > 1 {
			t.Errorf("%s:\n%s", *template.DestPath, corefile)
		}
	}
}
