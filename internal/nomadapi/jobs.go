package nomadapi

import (
	"context"
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/jsonstream"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// maxWanted bounds the work on one job, whose names may be multiplied by a group's count.
const maxWanted = 10_000

// wantingJob is the part of a job that says which services it should run.
type wantingJob struct {
	ID, Name, Namespace, Region, Type string
	Stop                              bool
	Meta                              map[string]string
	TaskGroups                        []wantingGroup
}

type wantingGroup struct {
	Name     string
	Count    int
	Meta     map[string]string
	Services []wantedService
	Tasks    []struct {
		Name      string
		Meta      map[string]string
		Services  []wantedService
		Lifecycle *struct{ Sidecar bool }
	}
}

type wantedService struct{ Name, Provider string }

// runsForGood is false for the types of job that end by themselves.
func runsForGood(jobType string) bool {
	return jobType == api.JobTypeService || jobType == api.JobTypeSystem
}

// MissingServices returns the sorted names of the services that a job should run, of those that the caller lacks.
// The leader answers, since another server may not know yet that the job was stopped.
func (c *Client) MissingServices(ctx context.Context, job registry.Job, selection registry.Selection, lacks func(service string) bool) ([]string, error) {
	// Slashes are usual in a job's ID, but it must not lead to another path.
	if asPath := "/" + job.ID; path.Clean(asPath) != asPath {
		return nil, malformed("job ID %.80q", job.ID)
	}
	declared, err := c.readJob(ctx, job)
	if err != nil || declared.Stop || !runsForGood(declared.Type) {
		return nil, unless(NotFound, err)
	}
	missing := declared.services(lacks)
	if len(missing) > 0 && declared.Type == api.JobTypeSystem {
		err = c.dropGroupsWithoutNodes(ctx, job, &declared)
		missing = declared.services(lacks)
	}
	if err == nil && len(missing) > 0 && selection.Filter != "" { // It may only hide them.
		err = eachOfJob(ctx, c, job, "services", func(row *struct{ ServiceName string }) { delete(missing, row.ServiceName) })
	}
	if err != nil {
		return nil, unless(NotFound, err)
	}
	return slices.Sorted(maps.Keys(missing)), nil
}

func unless(fault Fault, err error) error {
	if FaultOf(err) == fault {
		return nil
	}
	return err
}

func (c *Client) readJob(ctx context.Context, job registry.Job) (declared wantingJob, err error) {
	ctx, cancel, query := Read{}.prepare(ctx, job.Namespace)
	defer cancel()
	err = c.do(ctx, call{endpoint: "job", path: "/v1/job/" + job.ID, query: query, read: func(reply *http.Response, _ *agent) (err error) {
		declared, err = decode[wantingJob](reply)
		return err
	}})
	return declared, err
}

func eachOfJob[Row any](ctx context.Context, c *Client, job registry.Job, table string, visit func(*Row)) error {
	ctx, cancel, query := Read{}.prepare(ctx, job.Namespace)
	defer cancel()
	_, err := c.readTable(ctx, call{endpoint: "job", path: "/v1/job/" + job.ID + "/" + table, query: query}, func(decoder *jsontext.Decoder, _ *body) error {
		return jsonstream.Each(decoder, func(row *Row) error {
			visit(row)
			return nil
		})
	})
	return err
}

// dropGroupsWithoutNodes drops each group of a system job whose allocations Nomad has all stopped, as when it
// drains their last node. One with no allocation stays, since Nomad also collects those that have failed.
func (c *Client) dropGroupsWithoutNodes(ctx context.Context, job registry.Job, declared *wantingJob) error {
	seen, wanted := map[string]bool{}, map[string]bool{}
	err := eachOfJob(ctx, c, job, "allocations", func(row *struct{ TaskGroup, DesiredStatus, ClientStatus string }) {
		seen[row.TaskGroup] = true
		if row.DesiredStatus == api.AllocDesiredStatusRun || row.ClientStatus == api.AllocClientStatusLost {
			wanted[row.TaskGroup] = true
		}
	})
	declared.TaskGroups = slices.DeleteFunc(declared.TaskGroups, func(g wantingGroup) bool { return seen[g.Name] && !wanted[g.Name] })
	return err
}

func (j *wantingJob) services(keep func(string) bool) map[string]bool {
	wanted, budget := map[string]bool{}, maxWanted
	for _, group := range j.TaskGroups {
		add := func(services []wantedService, task string, taskMeta map[string]string) {
			known := scope{meta: []map[string]string{taskMeta, group.Meta, j.Meta}, variables: map[string]string{
				"NOMAD_JOB_ID": j.ID, "NOMAD_JOB_NAME": j.Name, "NOMAD_NAMESPACE": j.Namespace, "NOMAD_REGION": j.Region,
				"NOMAD_GROUP_NAME": group.Name, "NOMAD_TASK_NAME": task,
			}}
			for _, service := range services {
				count := group.Count
				if !strings.Contains(service.Name, "${NOMAD_ALLOC_INDEX}") {
					count = min(count, 1)
				}
				for index := 0; service.Provider == "nomad" && index < count && budget > 0; index, budget = index+1, budget-1 {
					known.variables["NOMAD_ALLOC_INDEX"] = strconv.Itoa(index)
					if name, isKnown := known.expand(service.Name); isKnown && keep(name) {
						wanted[name] = true
					}
				}
			}
		}
		add(group.Services, "", nil)
		for _, task := range group.Tasks {
			if task.Lifecycle == nil || task.Lifecycle.Sidecar { // Any other ends on purpose.
				add(task.Services, task.Name, task.Meta)
			}
		}
	}
	return wanted
}

// scope is the variables whose values follow from the job alone. The first meta that has a key counts.
type scope struct {
	variables map[string]string
	meta      []map[string]string
}

var variable = regexp.MustCompile(`\$\{[^}]*\}`)

// expand fails for a name that depends on where its allocation runs, which may rightly go when that moves.
func (s scope) expand(name string) (expanded string, isKnown bool) {
	expanded = variable.ReplaceAllStringFunc(shortName(name), func(reference string) string {
		if value := s.value(reference[len("${") : len(reference)-len("}")]); value != "" {
			return shortName(value)
		}
		return reference
	})
	return expanded, len(expanded) <= maxServiceName && Fetchable(expanded)
}

func (s scope) value(name string) string {
	key, isMeta := strings.CutPrefix(name, "NOMAD_META_")
	if !isMeta {
		return s.variables[name]
	}
	for _, meta := range s.meta {
		for _, spelled := range []string{key, strings.ToLower(key)} { // Nomad also gives each key in upper case.
			if value, found := meta[spelled]; found {
				return value
			}
		}
	}
	return ""
}

// TroubledJobs returns the jobs with an allocation that has failed and has no successor, or that cannot be placed.
// Listing the jobs themselves would take list-jobs.
func (c *Client) TroubledJobs(ctx context.Context) ([]registry.Job, error) {
	jobs := map[registry.Job]bool{}
	for _, table := range []struct{ path, filter string }{
		{"/v1/allocations", `ClientStatus == "failed" and NextAllocation == ""`},
		{"/v1/evaluations", `Status == "blocked"`},
	} {
		if err := c.addJobsOf(ctx, table.path, table.filter, jobs); unless(Denied, unless(NotFound, err)) != nil {
			return nil, err
		}
	}
	return slices.Collect(maps.Keys(jobs)), nil
}

func (c *Client) addJobsOf(ctx context.Context, table, filter string, jobs map[registry.Job]bool) error {
	// An allocation has a JobType, and an evaluation a Type.
	type stub struct{ Namespace, JobID, JobType, Type string }
	ctx, cancel, query := Read{}.prepare(ctx, AllNamespaces)
	defer cancel()
	query.Set("filter", filter)
	query.Set("task_states", "false")
	_, err := c.readTable(ctx, call{endpoint: "troubled_jobs", path: table, query: query}, func(decoder *jsontext.Decoder, body *body) error {
		return jsonstream.Each(decoder, func(row *stub) error {
			job := registry.Job{Namespace: row.Namespace, ID: row.JobID}
			if jobs[job] || !runsForGood(row.JobType+row.Type) {
				return nil
			}
			jobs[job] = true
			return body.keep(nameCost + len(job.Namespace) + len(job.ID))
		})
	})
	return err
}
