package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"github.com/corednsnomad/coredns-nomad/internal/nomadapi"
	"github.com/corednsnomad/coredns-nomad/internal/nomadtest"
	"github.com/corednsnomad/coredns-nomad/internal/registry"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// twins are a real Nomad and the fake one, with the same services and tokens.
type twins struct {
	nomad *rig.Nomad
	fake  *nomadtest.Cluster
	// urls are the real one's, then the fake's.
	urls   [2]string
	tokens map[string]string
}

func startTwins(t *testing.T) *twins {
	t.Helper()
	w := &twins{nomad: rig.StartNomad(t, rig.NomadOptions{ACL: true}), fake: nomadtest.NewCluster()}
	agent := w.fake.NewAgent()
	t.Cleanup(agent.Close)
	url, err := agent.Listen()
	rig.Must(t, err)
	w.urls = [2]string{w.nomad.URL(), url}

	w.tokens = map[string]string{"no token": "", "an unknown token": "00000000-0000-4000-8000-000000000000"}
	for name, namespace := range map[string]string{"all": "*", "default": "default"} {
		w.nomad.SetPolicy(t, name, fmt.Sprintf(`namespace %q { capabilities = ["read-job"] }`, namespace))
		w.tokens[name] = w.nomad.CreateToken(t, name).SecretID
		w.fake.SetToken(w.tokens[name], nomadtest.Token{ReadJob: []string{namespace}})
	}
	w.nomad.SetPolicy(t, "denies", `namespace "pr*" { policy = "deny" }`+"\n"+`node { policy = "read" }`)
	w.tokens["all but pr*"] = w.nomad.CreateToken(t, "all", "denies").SecretID
	w.fake.SetToken(w.tokens["all but pr*"], nomadtest.Token{ReadJob: []string{"*"}, Denied: []string{"pr*"}, ReadNodes: true})
	return w
}

// run runs a job on the real one, and copies its registrations to the fake.
func (w *twins) run(t *testing.T, job rig.Job) {
	t.Helper()
	w.nomad.Run(t, job)
	services := map[string][]registry.Registration{}
	for _, r := range w.nomad.Registrations(t, job) {
		services[r.ServiceName] = append(services[r.ServiceName], registry.Registration{
			ID: r.ID, Job: r.JobID, Alloc: r.AllocID, Node: r.NodeID, Datacenter: r.Datacenter, Tags: r.Tags, Address: r.Address, Port: r.Port,
		})
	}
	for name, instances := range services {
		w.fake.Set(job.Namespace, name, instances...)
	}
}

// remove deletes one instance of a service from both.
func (w *twins) remove(t *testing.T, namespace, service string) {
	t.Helper()
	instances := w.fake.Services()[registry.Key{Namespace: namespace, Service: service}]
	_, err := w.nomad.API().Services().Delete(service, instances[0].ID, &api.WriteOptions{Namespace: namespace})
	rig.Must(t, err)
	w.fake.Set(namespace, service, instances[1:]...)
}

func (w *twins) get(t *testing.T, side int, token, path string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, w.urls[side]+path, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("X-Nomad-Token", w.tokens[token])
	return (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
}

func (w *twins) index(t *testing.T, side int) uint64 {
	t.Helper()
	reply, err := w.get(t, side, "all", "/v1/services")
	rig.Must(t, err)
	defer reply.Body.Close()
	index, err := strconv.ParseUint(reply.Header.Get("X-Nomad-Index"), 10, 64)
	rig.Must(t, err)
	return index
}

// ask sums up a reply in a form that does not depend on the numbering of indexes.
func (w *twins) ask(t *testing.T, side int, token, path string, present uint64) string {
	reply, err := w.get(t, side, token, path)
	if err != nil {
		return fmt.Sprint(side, err) // Never the same on both sides.
	}
	defer reply.Body.Close()
	var body any
	if reply.StatusCode != http.StatusOK || json.NewDecoder(reply.Body).Decode(&body) != nil {
		return reply.Status
	}
	index := reply.Header.Get("X-Nomad-Index")
	switch n, _ := strconv.ParseUint(index, 10, 64); {
	case strings.HasPrefix(path, "/v1/namespaces"):
		index = "of another table"
	case n > present:
		index = "higher"
	case n == present && n > 1:
		index = "the same"
	}
	return fmt.Sprintf("index %s: %s", index, canonical(body))
}

// canonical prints JSON with its lists sorted, and without indexes, empty values
// and what a namespace has besides its name.
func canonical(value any) string {
	var parts []string
	switch value := value.(type) {
	case []any:
		for _, element := range value {
			parts = append(parts, canonical(element))
		}
	case map[string]any:
		if name, isNamespace := value["Name"]; isNamespace {
			return canonical(name)
		}
		for key, field := range value {
			if text := canonical(field); text != "()" && !strings.HasSuffix(key, "Index") {
				parts = append(parts, key+"="+text)
			}
		}
	case nil:
	default:
		return fmt.Sprint(value)
	}
	slices.Sort(parts)
	return "(" + strings.Join(parts, " ") + ")"
}

func expectSame(t *testing.T, what string, outcomes [2]string) {
	t.Helper()
	if outcomes[0] != outcomes[1] {
		t.Errorf("%s:\nreal: %s\nfake: %s", what, outcomes[0], outcomes[1])
	}
}

func (w *twins) compare(t *testing.T, token, path string) {
	t.Helper()
	expectSame(t, path+" with "+token, [2]string{w.ask(t, 0, token, path, w.index(t, 0)), w.ask(t, 1, token, path, w.index(t, 1))})
}

func (w *twins) copyNodes(t *testing.T) {
	t.Helper()
	nodes, _, err := w.nomad.API().Nodes().List(nil)
	rig.Must(t, err)
	for _, node := range nodes {
		w.fake.SetNode(registry.Node{ID: node.ID, Name: node.Name, Datacenter: node.Datacenter, Address: node.Address})
	}
}

// compareRulesAndNodes compares what our client makes of them: the fake has only the members that it reads.
func (w *twins) compareRulesAndNodes(t *testing.T, token string) {
	t.Helper()
	var outcomes [2]string
	for side, url := range w.urls {
		client, err := nomadapi.New(nomadapi.Connection{Addresses: []string{url}, Token: w.tokens[token]}, nomadapi.Options{})
		rig.Must(t, err)
		rules, rulesErr := client.Rules(t.Context(), nomadapi.Read{})
		nodes, _, nodesErr := client.Nodes(t.Context(), nomadapi.Read{})
		client.Close()
		readJob := map[string]bool{}
		for _, rule := range rules {
			readJob[rule.Namespace] = rule.ReadJob
		}
		outcomes[side] = fmt.Sprint(readJob, rulesErr, nodes, nomadapi.FaultOf(nodesErr))
	}
	expectSame(t, "the rules and nodes with "+token, outcomes)
}

// compareBlocked makes a change while a query waits at the present index plus ahead.
func (w *twins) compareBlocked(t *testing.T, token, path string, ahead uint64, change func()) {
	t.Helper()
	const wait = 4 * time.Second
	results := [2]chan string{make(chan string), make(chan string)}
	for side, result := range results {
		index, start := w.index(t, side), time.Now()
		go func() {
			reply := w.ask(t, side, token, fmt.Sprintf("%s&index=%d&wait=%s", path, index+ahead, wait), index)
			result <- fmt.Sprintf("woken: %t, %s", time.Since(start) < wait, reply)
		}()
	}
	time.Sleep(wait / 4) // Nomad gives no sign that a query has begun to block.
	change()
	expectSame(t, "blocked "+path, [2]string{<-results[0], <-results[1]})
}

// compareStreams makes a change while subscribed, and compares what comes until the
// streams have been quiet for a while. What the fake has sent is awaited from the real one.
func (w *twins) compareStreams(t *testing.T, token, namespace string, change func()) {
	t.Helper()
	const realSide, fakeSide = 0, 1
	var (
		streams  [2]io.ReadCloser
		decoders [2]*json.Decoder
		outcomes [2]string
	)
	next := func(side int) bool {
		quiet := 2 * time.Second
		if side == realSide && len(outcomes[realSide]) < len(outcomes[fakeSide]) {
			quiet = rig.Patience
		}
		defer time.AfterFunc(quiet, func() { _ = streams[side].Close() }).Stop()
		var frame any
		if decoders[side].Decode(&frame) != nil {
			return false
		}
		outcomes[side] += canonical(frame)
		return true
	}
	for side := range slices.Backward(streams[:]) {
		path := fmt.Sprintf("/v1/event/stream?topic=Service&namespace=%s&index=%d", namespace, w.index(t, side))
		reply, err := w.get(t, side, token, path) //nolint:bodyclose // next closes it.
		rig.Must(t, err)
		streams[side], decoders[side], outcomes[side] = reply.Body, json.NewDecoder(reply.Body), reply.Status
		next(side)
	}
	change()
	for side := range slices.Backward(streams[:]) {
		for more := true; more; {
			more = next(side)
		}
	}
	expectSame(t, "the stream of "+namespace+" with "+token, outcomes)
}

// identify adds the token of a task that has no policy.
func (w *twins) identify(t *testing.T) {
	t.Helper()
	job := rig.Job{ID: "identity", Namespace: "default", Services: rig.Instances("task", 1), Edit: func(job *api.Job) {
		job.TaskGroups[0].Tasks[0].Identity = &api.WorkloadIdentity{Env: true}
	}}
	dir := t.TempDir()
	job.Command = []string{"/bin/sh", "-c", "echo $NOMAD_TOKEN > " + dir + "/token; exec sleep 3600"}
	w.run(t, job)
	rig.Eventually(t, func() (err error) {
		w.tokens["an identity"], err = nomadapi.ReadTokenFile(dir + "/token")
		return err
	})
	w.fake.SetToken(w.tokens["an identity"], nomadtest.Token{Identity: true})
}

func TestFakeNomadRepliesLikeTheRealOne(t *testing.T) {
	t.Parallel()
	w := startTwins(t)
	w.compare(t, "all", "/v1/services?namespace=*")

	web := append(rig.Instances("web", 2), rig.Service{Name: "web", Address: "10.0.0.1", Port: 80, Tags: []string{"v2", "a"}})
	w.run(t, rig.Job{ID: "web", Namespace: "default", Services: append(web, rig.Instances("db", 4)...)})
	w.run(t, rig.Job{ID: "api", Namespace: "prod", Services: rig.Instances("api", 7)})
	w.identify(t)
	w.copyNodes(t)
	for token := range w.tokens {
		for _, path := range []string{
			"/v1/services?namespace=*", "/v1/services?namespace=*&stale", "/v1/services?namespace=prod", "/v1/services?namespace=absent",
			"/v1/service/web", "/v1/service/WEB", "/v1/service/api?namespace=prod", "/v1/service/a/b",
			"/v1/service/web?filter=%22v2%22+in+Tags", "/v1/service/absent?filter=Tags+%3E",
			"/v1/job/absent/services?namespace=default", "/v1/job/absent/services?namespace=absent", "/v1/job/api/services?namespace=prod",
			"/v1/namespaces",
		} {
			w.compare(t, token, path)
		}
		w.compareRulesAndNodes(t, token)
	}

	shrink := func(namespace, service string) func() { return func() { w.remove(t, namespace, service) } }
	w.compareBlocked(t, "all", "/v1/services?namespace=*", 0, shrink("prod", "api"))
	w.compareBlocked(t, "all", "/v1/services?namespace=*", 1000, shrink("prod", "api"))
	w.compareBlocked(t, "default", "/v1/services?namespace=*", 0, shrink("prod", "api"))
	w.compareBlocked(t, "an identity", "/v1/services?namespace=default", 0, shrink("default", "db"))
	w.compareBlocked(t, "an identity", "/v1/services?namespace=default", 0, shrink("prod", "api"))

	w.compareStreams(t, "default", "*", shrink("default", "db"))
	w.compareStreams(t, "all but pr*", "*", shrink("prod", "api"))
	w.compareStreams(t, "default", "default", shrink("default", "db"))
	w.compareStreams(t, "all", "*", func() {
		w.remove(t, "prod", "api")
		w.run(t, rig.Job{ID: "late", Namespace: "late", Services: rig.Instances("late", 1)})
	})
}
