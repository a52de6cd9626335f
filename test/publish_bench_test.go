package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/publish/providers"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// BenchmarkPublish measures one change and one idle beat in zones whose names we have
// all published. Three servers of the owner run, and a second owner's beats move the serial.
func BenchmarkPublish(b *testing.B) {
	for _, size := range []int{1000, 10000} {
		b.Run(fmt.Sprint("names=", size), func(b *testing.B) {
			nomad, primary := rig.StartNomad(b, rig.NomadOptions{}), rig.StartBINDPrimary(b, publishedZone)
			nomad.Run(b, bulkJob(size), publishingJob(publishing("www", "10.0.0.1")))

			began := time.Now()
			writer := rig.Serve(b, nomad, publishBlock(primary, "east", "expire 1m"))
			writer.AwaitMetric(b, float64(size+1), "coredns_nomad_publish_names", "state=published")
			firstPublish := time.Since(began)
			for _, owner := range []string{"east", "east", "west"} {
				allow := map[string]string{"east": "allow default *", "west": "allow default nothing"}[owner]
				other := rig.Serve(b, nomad, publishBlock(primary, owner, "expire 1m", allow))
				other.AwaitMetric(b, 1, "coredns_nomad_publish_whole_transfers_total")
			}

			b.Run("change", func(b *testing.B) {
				benchmarkPublishedChange(b, nomad, primary)
				b.ReportMetric(firstPublish.Seconds(), "first-publish-s")
			})
			b.Run("idle-beat", func(b *testing.B) { benchmarkIdleBeat(b, writer, primary) })
		})
	}
}

// benchmarkPublishedChange times from just before Nomad is asked to delete a registration until the primary has dropped it.
func benchmarkPublishedChange(b *testing.B, nomad *rig.Nomad, primary *rig.Primary) {
	var times []time.Duration
	job := publishingJob(publishing("www", "10.0.0.1"))
	for b.Loop() {
		id := nomad.Registrations(b, job)[0].ID
		began := time.Now()
		_, err := nomad.API().Services().Delete("www", id, nil)
		rig.Must(b, err)
		for primary.Check(sharedName, dns.TypeA, rig.NXDomain) != nil {
			if time.Since(began) > rig.Patience {
				b.Fatal("the address has not left")
			}
			time.Sleep(time.Millisecond)
		}
		times = append(times, time.Since(began))
		job.Services[0].Port++ // A change makes the client register again.
		nomad.Run(b, job)
		primary.Await(b, sharedName, dns.TypeA, "10.0.0.1")
	}
	slices.Sort(times)
	b.ReportMetric(0, "ns/op") // It would count the registering.
	b.ReportMetric(times[len(times)/2].Seconds()*1000, "median-ms")
	b.ReportMetric(times[len(times)-1].Seconds()*1000, "max-ms")
}

// benchmarkIdleBeat counts the writer's requests, and by BIND's log the bytes that it transfers to all four servers.
func benchmarkIdleBeat(b *testing.B, writer *rig.CoreDNS, primary *rig.Primary) {
	read := func() map[string]float64 {
		beats, _ := readBeat(b, primary, "east")
		return map[string]float64{
			"beats":           float64(beats),
			"requests":        writer.Metric(b, "coredns_nomad_publish_requests_total"),
			"whole-transfers": writer.Metric(b, "coredns_nomad_publish_whole_transfers_total"),
		}
	}
	before := read()
	primary.ClearLog()
	for b.Loop() {
		awaitBeats(b, primary, "east", 1)
	}
	after := read()
	for _, match := range regexp.MustCompile(`XFR ended: .* (\d+) bytes`).FindAllStringSubmatch(primary.Log(), -1) {
		bytes, _ := strconv.Atoi(match[1]) // The pattern takes only digits.
		after["bytes-to-4-servers"] += float64(bytes)
	}
	b.ReportMetric(0, "ns/op") // It would be the interval.
	for _, unit := range []string{"requests", "whole-transfers", "bytes-to-4-servers"} {
		b.ReportMetric((after[unit]-before[unit])/(after["beats"]-before["beats"]), unit+"/beat")
	}
}

// BenchmarkPublishHosted has three hubs publish 1,000 names in a provider's fake, whose zone is then nearly as full
// as it may be. An iteration is an idle minute. Rates are in percent of the provider's limit.
func BenchmarkPublishHosted(b *testing.B) {
	for kind, others := range map[string]int{"route53": 7900, "cloudflare": 1400} {
		b.Run(kind, func(b *testing.B) {
			nomad, zone := rig.StartNomad(b, rig.NomadOptions{}), startHostedZone(b, kind)
			for i := range others {
				zone.fake.Add(fmt.Sprintf("name-%d-other.%s. A 192.0.2.1", i, publishedZone))
			}
			nomad.Run(b, bulkJob(1000))
			hubs := zone.startHubs(b, nomad, 3)
			rate := func(during func()) (percent float64, took time.Duration) {
				began := time.Now()
				before, _ := zone.fake.Requests()
				during()
				after, _ := zone.fake.Requests()
				return 100 * float64(after-before) / time.Since(began).Seconds() / providers.Kinds[kind].Limits.RequestsPerSecond, time.Since(began)
			}
			busy, took := rate(func() {
				for _, hub := range hubs {
					rig.WriteFile(b, hub.Dir, "publish.key", zone.key)
				}
				writer, _ := awaitWriter(b, hubs...)
				for began := time.Now(); writer.Metric(b, "coredns_nomad_publish_names", "state=published") < 1000; time.Sleep(time.Second) {
					if time.Since(began) > 5*time.Minute {
						b.Fatal(publishStatus(b, writer))
					}
				}
			})
			idle, _ := rate(func() {
				for b.Loop() {
					time.Sleep(time.Minute)
				}
			})
			writer, _ := awaitWriter(b, hubs...)
			_, overLimit := zone.fake.Requests()
			b.ReportMetric(0, "ns/op") // It would be the minute.
			b.ReportMetric(took.Seconds(), "publish-s")
			b.ReportMetric(busy, "busy-%")
			b.ReportMetric(idle, "idle-%")
			b.ReportMetric(float64(overLimit), "over-limit")
			b.ReportMetric(writer.Metric(b, "process_resident_memory_bytes")/(1<<20), "writer-RSS-MiB")
		})
	}
}

func bulkJob(names int) rig.Job {
	bulk := rig.Job{ID: "bulk", Services: rig.Instances("bulk", names/50)}
	for i := range names {
		service := &bulk.Services[i/50]
		service.Name, service.Tags = fmt.Sprint("bulk-", i/50), append(service.Tags, fmt.Sprintf("dns.publish=name-%d.%s", i, publishedZone))
	}
	return bulk
}
