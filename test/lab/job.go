package lab

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// Idle is a Script that does nothing, and stops when told to.
const Idle = "trap exit TERM; sleep 86400 & wait"

//go:embed job.hcl.tmpl
var jobTemplate string

// Job is a service job of one task, which has the programs of ToolsImage whatever
// its driver. In raw_exec, BusyBox's are run as "busybox NAME".
type Job struct {
	ID        string
	Namespace string   // default "default"; Run makes it
	Node      *Machine // default any
	Driver    string   // default "docker"; also "exec", "raw_exec", and "podman" on a node that has it
	Script    string   // for sh -c. HCL reads it first, so write $NAME without braces

	// More HCL for the group (count, network, service), the task, and its config.
	Group, Task, Config string
}

func (j Job) namespace() string { return cmp.Or(j.Namespace, api.DefaultNamespace) }

// Submit registers or updates a job.
func (l *Lab) Submit(t rig.T, job Job) {
	t.Helper()
	job.Namespace, job.Driver = job.namespace(), cmp.Or(job.Driver, "docker")
	_, err := l.API.Namespaces().Register(&api.Namespace{Name: job.Namespace}, nil)
	rig.Must(t, err)
	parsed, err := l.API.Jobs().ParseHCL(rig.Render(t, jobTemplate, struct {
		Job
		Image string
	}{job, ToolsImage}), false)
	rig.Must(t, err)
	_, _, err = l.API.Jobs().Register(parsed, nil)
	rig.Must(t, err)
}

// Run submits jobs and waits until their deployments have succeeded.
func (l *Lab) Run(t rig.T, jobs ...Job) {
	t.Helper()
	for _, job := range jobs {
		l.Submit(t, job)
	}
	for _, job := range jobs {
		l.AwaitDeployment(t, job, api.DeploymentStatusSuccessful)
	}
}

// AwaitDeployment waits until the deployment of a job's latest version has a status.
func (l *Lab) AwaitDeployment(t rig.T, job Job, status string) {
	t.Helper()
	query := &api.QueryOptions{Namespace: job.namespace()}
	rig.Eventually(t, func() error {
		latest, _, err := l.API.Jobs().Info(job.ID, query)
		if err != nil {
			return err
		}
		deployment, _, err := l.API.Jobs().LatestDeployment(job.ID, query)
		if deployment == nil || deployment.JobVersion != *latest.Version {
			return errors.Join(fmt.Errorf("version %d of %s has no deployment", *latest.Version, job.ID), err)
		}
		if deployment.Status != status {
			return fmt.Errorf("the deployment of %s is %s: %s", job.ID, deployment.Status, deployment.StatusDescription)
		}
		return nil
	})
}

// Stop stops a job and waits until none of its tasks runs.
func (l *Lab) Stop(t rig.T, job Job) {
	t.Helper()
	_, _, err := l.API.Jobs().Deregister(job.ID, false, &api.WriteOptions{Namespace: job.namespace()})
	rig.Must(t, err)
	rig.Eventually(t, func() error {
		running, err := l.running(job)
		if len(running) > 0 {
			return fmt.Errorf("%s still runs", job.ID)
		}
		return err
	})
}

func (l *Lab) running(job Job) ([]*api.AllocationListStub, error) {
	allocs, _, err := l.API.Jobs().Allocations(job.ID, false, &api.QueryOptions{Namespace: job.namespace()})
	return slices.DeleteFunc(allocs, func(alloc *api.AllocationListStub) bool {
		return alloc.ClientStatus != api.AllocClientStatusRunning || job.Node != nil && alloc.NodeID != job.Node.NodeID
	}), err
}

// Alloc waits for a running allocation of the job, on its Node if it has one.
func (l *Lab) Alloc(t rig.T, job Job) *api.AllocationListStub {
	t.Helper()
	var found *api.AllocationListStub
	rig.Eventually(t, func() error {
		running, err := l.running(job)
		for _, found = range running {
			if found.DesiredStatus == api.AllocDesiredStatusRun {
				return nil
			}
		}
		return errors.Join(fmt.Errorf("%s does not run", job.ID), err)
	})
	return found
}

// Exec runs a shell script inside a job's task, and returns what it printed.
func (l *Lab) Exec(t rig.T, job Job, script string) (string, error) {
	t.Helper()
	return l.Server.Try(`nomad alloc exec -i=false -namespace "$1" "$2" /bin/sh -ec "$3"`, job.namespace(), l.Alloc(t, job).ID, script)
}

// Log is what the tasks of an allocation have printed. It needs no server.
func (l *Lab) Log(allocID string) string {
	var log strings.Builder
	for _, node := range l.Nodes {
		for _, path := range node.logFiles(allocID) {
			content, _ := os.ReadFile(path) // it may just have been collected
			log.Write(content)
		}
	}
	return log.String()
}

func (m *Machine) logFiles(allocID string) []string {
	paths, _ := filepath.Glob(m.Path("/var/lib/nomad/alloc/" + allocID + "/alloc/logs/[^.]*.std*.[0-9]"))
	return paths
}

func (l *Lab) showTaskLogsOnFailure(t rig.T) {
	if !t.Failed() {
		return
	}
	for _, node := range l.Nodes {
		for _, path := range node.logFiles("*") {
			content, _ := os.ReadFile(path)
			if len(content) > 0 {
				t.Logf("on %s, %s ends:\n%s", node.Name, strings.TrimPrefix(path, node.Path("")), content[max(0, len(content)-3000):])
			}
		}
	}
}
