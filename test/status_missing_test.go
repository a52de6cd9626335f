package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/internal/status"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// awaitServices waits until a page lists just these of the namespace jobs, each as "name state".
func awaitServices(t *testing.T, page string, want ...string) {
	t.Helper()
	rig.Eventually(t, func() error {
		var list status.ServiceList
		body, err := rig.Get(page + "/api/v1/services?namespace=jobs")
		err = errors.Join(err, json.Unmarshal([]byte(body), &list))
		var got []string
		for _, service := range list.Items {
			got = append(got, fmt.Sprint(service.Name, " ", service.State))
		}
		if err != nil || !slices.Equal(got, want) {
			return fmt.Errorf("%s lists %q, want %q: %w", page, got, want, err)
		}
		return nil
	})
}

func unplaceable(job *api.Job) { job.Constrain(api.NewConstraint("${node.unique.name}", "=", "none")) }

func crashAndStop(t *testing.T, s *statusSite, awaitAlert func(*testing.T, string)) {
	const name = "queue-g0-blue-0"
	dir, pages := t.TempDir(), []string{pageOf(s.hub), pageOf(s.follower)}
	stops := rig.Job{ID: "stops", Namespace: "jobs", Services: rig.Instances("stops", 1)}
	crashes := rig.Job{
		ID: "queue", Namespace: "jobs", Meta: map[string]string{"colour": "blue"},
		Services: rig.Instances("${NOMAD_JOB_NAME}-${NOMAD_GROUP_NAME}-${NOMAD_META_COLOUR}-${NOMAD_ALLOC_INDEX}", 1),
		Command:  []string{"/bin/sh", "-c", fmt.Sprintf("while [ -d %[1]q ] && [ ! -e %[1]q/crash ]; do sleep 0.2; done; exit 1", dir)},
		Edit: func(job *api.Job) {
			job.TaskGroups[0].RestartPolicy = &api.RestartPolicy{Attempts: new(0), Mode: new("fail")}
			job.TaskGroups[0].ReschedulePolicy = &api.ReschedulePolicy{Attempts: new(0), Unlimited: new(false)}
		},
	}
	s.nomad.Run(t, stops, crashes)
	awaitServices(t, pageOf(s.follower), name+" healthy", "stops healthy")

	s.nomad.StopJob(t, stops)
	rig.WriteFile(t, dir, "crash", "")
	for _, page := range pages {
		awaitServices(t, page, name+" down")
	}
	awaitAlert(t, "Service "+name+" in namespace jobs has no healthy instance")
	expectText(t, s.command(t, 1, "services", "-state", "down"), name, "the job queue should run it")
	for _, path := range []string{"/", "/services/jobs/" + name} {
		body, err := rig.Get(pageOf(s.follower) + path)
		rig.Must(t, err)
		expectText(t, body, "job queue should run it, but Nomad lists no instance")
	}

	waits := rig.Job{ID: "waits", Namespace: "jobs", Services: rig.Instances("waits", 1), Edit: unplaceable}
	s.nomad.Submit(t, waits)
	rig.Eventually(t, func() error {
		jobs, err := s.client(t).TroubledJobs(t.Context())
		if len(jobs) != 2 {
			return fmt.Errorf("the troubled jobs are %v, want the one that crashed and the one that waits: %w", jobs, err)
		}
		return nil
	})
	address := rig.Loopback(rig.Port(t))
	rig.StartCoreDNS(t, rig.CoreDNSOptions{
		Env:      []string{"NOMAD_TOKEN=" + s.token},
		Corefile: fmt.Sprintf("nomad:{{.Port}} {\nbind 127.0.0.1\nnomad {\naddress %s\nexplain\nstatus_page %s\n}\n}\n", s.nomad.URL(), address),
	})
	late := "http://" + address
	awaitServices(t, late, name+" down", "waits down")

	s.nomad.StopJob(t, crashes)
	_, _, err := s.nomad.API().Jobs().Deregister(waits.ID, true, &api.WriteOptions{Namespace: waits.Namespace})
	rig.Must(t, err)
	for _, page := range append(pages, late) {
		awaitServices(t, page)
	}
	awaitAlert(t, "")
}

func (s *statusSite) client(t *testing.T) *nomadapi.Client {
	client, err := nomadapi.New(nomadapi.Connection{Addresses: []string{s.nomad.URL()}, Token: s.token}, nomadapi.Options{})
	rig.Must(t, err)
	t.Cleanup(client.Close)
	return client
}

// compareWantedServices uses jobs that cannot be placed, and so lack all that they want.
func compareWantedServices(t *testing.T, s *statusSite) {
	withTask := func(lifecycle *api.TaskLifecycle) func(*api.Job) {
		return func(job *api.Job) {
			task := *job.TaskGroups[0].Tasks[0]
			task.Name, task.Lifecycle, task.Services = "other", lifecycle, []*api.Service{{Provider: "nomad", Name: "${NOMAD_TASK_NAME}"}}
			job.TaskGroups[0].AddTask(&task)
		}
	}
	named := func(name string) func(*api.Job) {
		return func(job *api.Job) { job.TaskGroups[0].Services[0].Name = name }
	}
	system := func(job *api.Job) { job.Type, job.TaskGroups[0].Count = new("system"), nil }
	client := s.client(t)
	// With a filter, Nomad is asked what is registered.
	missing := func(namespace, id string) ([]string, error) {
		return client.MissingServices(t.Context(), registry.Job{Namespace: namespace, ID: id}, registry.Selection{Filter: "Port != 0"}, func(string) bool { return true })
	}
	for _, tc := range []struct {
		id   string
		edit func(*api.Job)
		want string
	}{
		{"a/b?c", func(*api.Job) {}, "web"},
		{"system", system, "web"},
		{"batch", func(job *api.Job) { job.Type, job.Update = new("batch"), nil }, ""},
		{"scaled-to-0", func(job *api.Job) { job.TaskGroups[0].Count = new(0) }, ""},
		{"in-consul", func(job *api.Job) { job.TaskGroups[0].Services[0].Provider = "consul" }, ""},
		{"renamed", named("${JOB}-new"), "renamed-new"},
		{"numbered", named("web-${NOMAD_ALLOC_INDEX}"), "web-0 web-1"},
		{"by-node", named("web-${node.unique.name}"), ""},
		{"two-tasks", withTask(nil), "other web"},
		{"sidecar", withTask(&api.TaskLifecycle{Hook: "prestart", Sidecar: true}), "other web"},
		{"prestart", withTask(&api.TaskLifecycle{Hook: "prestart"}), "web"},
	} {
		s.nomad.Submit(t, rig.Job{ID: tc.id, Count: 2, Services: rig.Instances("web", 1), Edit: func(job *api.Job) {
			unplaceable(job)
			tc.edit(job)
		}})
		got, err := missing("default", tc.id)
		if err != nil || strings.Join(got, " ") != tc.want {
			t.Errorf("the job %s lacks %q, want %q: %v", tc.id, got, tc.want, err)
		}
	}
	if got, err := missing("shop", "shop"); err != nil || len(got) > 0 {
		t.Errorf("a job that runs lacks %q: %v", got, err)
	}

	exporter := rig.Job{ID: "exporter", Services: rig.Instances("exporter", 1), Edit: system}
	s.nomad.Run(t, exporter)
	exporter.Edit = func(job *api.Job) {
		system(job)
		unplaceable(job)
	}
	s.nomad.Submit(t, exporter)
	rig.Eventually(t, func() error {
		registered, _, err := s.nomad.API().Jobs().Services(exporter.ID, nil)
		if err != nil || len(registered) > 0 {
			return fmt.Errorf("it still has %d registrations: %w", len(registered), err)
		}
		return nil
	})
	if got, err := missing("default", exporter.ID); err != nil || len(got) > 0 {
		t.Errorf("a system job that has lost its last node lacks %q: %v", got, err)
	}
}
