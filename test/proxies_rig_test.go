package e2e

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// The addresses in the files under deploy.
const (
	sampleDNS          = "127.0.0.1:53"
	sampleFront        = "127.0.0.1:8080"
	sampleVariablePass = "127.0.0.1:8081"
	sampleFixedPort    = ":9000"
)

// frontEnd is a port on which a proxy passes requests on to a service.
type frontEnd struct {
	name    string
	process *rig.Process
	port    int
}

func startHAProxy(t *testing.T, file string, server *rig.CoreDNS) frontEnd {
	t.Helper()
	f := frontEnd{name: file, process: rig.NewProcess(t, rig.Tool(t, "haproxy"), "-db", "-f", file), port: rig.Port(t)}
	rig.WriteFile(t, f.process.Dir, file, rig.Sample(t, "deploy/"+file, sampleDNS, server.Addr, sampleFront, rig.Loopback(f.port)))
	f.process.Start(t)
	f.process.WaitForPort(t, f.port)
	return f
}

// nginxMain stands for the main file that NGINX is installed with.
const nginxMain = `daemon off;
user root root; # ignored for any other user
worker_processes 2;
pid nginx.pid;
error_log stderr warn;
events {}
http {
	access_log off;
	client_body_temp_path body;
	fastcgi_temp_path fastcgi;
	proxy_temp_path proxy;
	scgi_temp_path scgi;
	uwsgi_temp_path uwsgi;
	include nomad.conf;
}
`

func startNGINX(t *testing.T, server *rig.CoreDNS, fixedPort int) (upstream, variable frontEnd) {
	t.Helper()
	nginx, port := rig.NewProcess(t, rig.Tool(t, "nginx"), "-e", "stderr"), rig.Ports(t, 2)
	nginx.Args = append(nginx.Args, "-p", nginx.Dir, "-c", rig.WriteFile(t, nginx.Dir, "main.conf", nginxMain))
	rig.WriteFile(t, nginx.Dir, "nomad.conf", rig.Sample(t, "deploy/nginx.conf",
		sampleDNS, server.Addr, sampleFront, rig.Loopback(port),
		sampleVariablePass, rig.Loopback(port+1), sampleFixedPort, fmt.Sprint(":", fixedPort)))
	nginx.Start(t)
	nginx.WaitForPort(t, port+1)
	return frontEnd{"NGINX upstream", nginx, port}, frontEnd{"NGINX variable", nginx, port + 1}
}

// request returns the address of the instance that answered.
func (f frontEnd) request() (instance string, err error) {
	instance, err = rig.Get("http://" + rig.Loopback(f.port))
	if err != nil {
		return "", fmt.Errorf("%s: %w", f.name, err)
	}
	return instance, nil
}

// probe keeps requests going, and fails t for each that fails.
func (f frontEnd) probe(t *testing.T) *rig.Prober {
	t.Helper()
	return rig.Probe(t, func() error {
		_, err := f.request()
		return err
	})
}

// spread counts how many of a run of requests each instance gets.
func (f frontEnd) spread(requests int) (map[string]int, error) {
	counts := map[string]int{}
	for range requests {
		instance, err := f.request()
		if err != nil {
			return nil, err
		}
		counts[instance]++
	}
	return counts, nil
}

// awaitInstances waits for a run of requests that all succeed, and that reach
// each of the instances and no other.
func (f frontEnd) awaitInstances(t *testing.T, want []string) {
	t.Helper()
	slices.Sort(want)
	f.process.WaitUntil(t, func() error {
		counts, err := f.spread(2*len(want) + 20)
		if got := slices.Sorted(maps.Keys(counts)); err == nil && !slices.Equal(got, want) {
			return fmt.Errorf("%s reached %d instances, want %d:\n got %.400s\nwant %.400s",
				f.name, len(got), len(want), fmt.Sprint(got), fmt.Sprint(want))
		}
		return err
	})
}

// backendJob has one HTTP server listen at all the instances of each allocation.
func backendJob(backend, namespace string, instances ...rig.Service) rig.Job {
	job := rig.Job{ID: "web", Namespace: namespace, Services: instances, Command: []string{backend}}
	for _, instance := range instances {
		port := fmt.Sprint(instance.Port)
		if instance.PortLabel != "" {
			port = "${NOMAD_PORT_" + instance.PortLabel + "}"
		}
		job.Command = append(job.Command, instance.Address+":"+port)
	}
	return job
}

// registeredInstances asks Nomad, so that the proxies are not judged by our own answers.
func registeredInstances(t *testing.T, nomad *rig.Nomad, job rig.Job, service string) []string {
	t.Helper()
	var instances []string
	for _, registration := range nomad.Registrations(t, job) {
		if registration.ServiceName == service {
			instances = append(instances, fmt.Sprint(registration.Address, ":", registration.Port))
		}
	}
	return instances
}
