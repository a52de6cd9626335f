package e2e

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/nomad/api"
	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/cloudflare/cloudflaretest"
	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
	"github.com/corednsnomad/coredns-nomad/internal/publish/route53/route53test"
	"github.com/corednsnomad/coredns-nomad/test/rig"
)

// hostedZone is a provider's fake on loopback.
type hostedZone struct {
	kind, id, key string
	env           []string
	history       publishtest.Primary
	fake          interface {
		http.Handler
		Add(lines ...string)
		Requests() (all, overLimit int)
	}
}

var hostedKinds = []string{"route53", "cloudflare"}

func startHostedZone(t testing.TB, kind string) *hostedZone {
	z := &hostedZone{kind: kind}
	if kind == "route53" {
		z.id, z.key, z.fake = route53test.ZoneID, route53test.KeyText, route53test.New(publishedZone+".", &z.history)
	} else {
		z.id, z.key, z.fake = cloudflaretest.ZoneID, cloudflaretest.Token, cloudflaretest.New(publishedZone+".", &z.history)
	}
	server := httptest.NewServer(z.fake)
	t.Cleanup(server.Close)
	z.env = append(route53test.Environment(server.URL), "CLOUDFLARE_BASE_URL="+server.URL+cloudflaretest.BasePath)
	return z
}

// startHubs starts servers that publish in the zone, with the file "publish.key" that the caller writes.
func (z *hostedZone) startHubs(t testing.TB, nomad *rig.Nomad, count int) (hubs []*rig.CoreDNS) {
	block := fmt.Sprintf("publish %s {\nowner east\n%s %s\nkey publish.key\nallow default *\n}", publishedZone, z.kind, z.id)
	registration := rig.Job{ID: z.kind}
	for range count {
		port := rig.Port(t)
		registration.Services = append(registration.Services, rig.Service{Name: z.kind, Address: "127.0.0.1", Port: port})
		peers := fmt.Sprintf("peers %s {\nlisten %s\n%s\n}", z.kind, rig.Loopback(port), keyFileLine)
		hub := rig.NewCoreDNS(t, rig.CoreDNSOptions{Nomad: nomad, Corefile: rig.Corefile("explain", peers, block), Env: z.env})
		rig.WriteFile(t, hub.Dir, "keys", peerSecret)
		hubs = append(hubs, hub)
	}
	nomad.Run(t, registration)
	for _, hub := range hubs {
		hub.Start(t)
	}
	return hubs
}

func TestPublishingInHostedZones(t *testing.T) {
	t.Parallel()
	nomad := rig.StartNomad(t, rig.NomadOptions{})
	nomad.Run(t, publishingJob(publishing("www", "192.0.2.1")))
	for _, kind := range hostedKinds {
		t.Run(kind, func(t *testing.T) {
			zone := startHostedZone(t, kind)
			hub := zone.startHubs(t, nomad, 1)[0]
			hub.WaitForLog(t, "Cannot publish in example.test.: the key cannot be used")
			rig.WriteFile(t, hub.Dir, "publish.key", zone.key)
			hub.Await(t, "www.service.nomad", dns.TypeA, "192.0.2.1")
			awaitPublishStatus(t, hub, "published=www.example.test.")
			hub.Stop(t)
			if got := zone.history.Get(sharedName+".", publish.A); !slices.Equal(got.Data, []string{"192.0.2.1"}) || got.TTL != map[string]uint32{"route53": 30, "cloudflare": 60}[kind] {
				t.Errorf("got %v", got)
			}
			if beat := zone.history.Get("east."+publish.OwnersName(publishedZone+"."), publish.TXT).Data; !strings.Contains(beat[0], `"writer="`) {
				t.Errorf("the lease was not given up: %q", beat)
			}
		})
	}
}

// jobWithIdentity edits the job as the manual says, and leads it to the fakes.
func jobWithIdentity(t *testing.T, env []string) string {
	lines := []string{regexp.MustCompile(`(?s)identity \{.*?env \{[^\n]*(\n  [^\n]*)+`).FindString(rig.ReadFile(t, "docs/internals/publishing.md"))}
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		lines = append(lines, fmt.Sprintf("%s = %q", name, value))
	}
	return rig.WriteFile(t, rig.Dir(t), "job.nomad.hcl", rig.Sample(t, "deploy/system.nomad.hcl", "env {", strings.Join(lines, "\n")))
}

func TestTheJobPublishesWithAnIdentityAndWithAKeyForEachZone(t *testing.T) {
	t.Parallel()
	nomad, primary, aws := rig.StartNomad(t, rig.NomadOptions{}), rig.StartBINDPrimary(t, "bind.test"), startHostedZone(t, "route53")
	aws.fake.(*route53test.Server).Trusts = func(token string) bool {
		claims, _ := base64.RawURLEncoding.DecodeString(strings.Split(token, ".")[1])
		return strings.Contains(string(claims), "sts.amazonaws.com")
	}
	var history publishtest.Primary
	cloudflare := httptest.NewServer(cloudflaretest.New("cloudflare.test.", &history))
	defer cloudflare.Close()
	items := api.VariableItems{"publish_key": primary.KeyText, "publish_key_cloudflare.test": cloudflaretest.Token}
	_, _, err := nomad.API().Variables().Create(&api.Variable{Path: "nomad/jobs/coredns", Items: items}, nil)
	rig.Must(t, err)

	site := publishing("www", "192.0.2.1")
	site[0].Tags = append(site[0].Tags, "dns.publish=www.bind.test", "dns.publish=www.cloudflare.test")
	nomad.Run(t, publishingJob(site))
	env := append(slices.Clone(aws.env[:len(aws.env)-1]), "CLOUDFLARE_BASE_URL="+cloudflare.URL+cloudflaretest.BasePath)
	nomad.SubmitDNSFrom(t, jobWithIdentity(t, env), rig.Port(t), fmt.Sprintf(`options=["resolvers %s"]`, primary.Addr), fmt.Sprintf(
		`publish={"bind.test"=[%[1]s, "rfc2136 %[2]s"], "example.test"=[%[1]s, "route53 %[3]s"], "Cloudflare.test."=[%[1]s, "cloudflare %[4]s"]}`,
		`"owner east", "allow default *"`, primary.Addr, route53test.ZoneID, cloudflaretest.ZoneID))

	primary.Await(t, "www.bind.test", dns.TypeA, "192.0.2.1")
	for name, zone := range map[string]*publishtest.Primary{sharedName + ".": &aws.history, "www.cloudflare.test.": &history} {
		rig.Eventually(t, func() error {
			if got := zone.Get(name, publish.A).Data; !slices.Equal(got, []string{"192.0.2.1"}) {
				return fmt.Errorf("%s has %q", name, got)
			}
			return nil
		})
	}
}

// Route 53's fake needs no such test, since its provider is AWS's own client.
func TestCloudflaresClientUnderstandsTheFake(t *testing.T) {
	t.Parallel()
	fake := cloudflaretest.New(publishedZone+".", &publishtest.Primary{})
	fake.Add("a._nomad.example.test. TXT \"v=1\" \"beat=1\"", "p.example.test. A proxied")
	server := httptest.NewServer(fake)
	defer server.Close()
	program := filepath.Join(t.TempDir(), "cloudflaresdk")
	build := exec.Command("go", "build", "-C", "cloudflaresdk", "-o", program)
	build.Stderr = os.Stderr
	rig.Must(t, build.Run())
	run := exec.Command(program, server.URL+cloudflaretest.BasePath+"/", cloudflaretest.Token, cloudflaretest.ZoneID)
	run.Env = rig.CleanEnv()
	got, err := run.CombinedOutput()
	const want = `batch: 0 0 2
refused: 400 81058
batch: 0 1 0
_sip._udp.example.test 60 SRV 2 80 www.example.test false
priority: 1
a._nomad.example.test 1 TXT "v=1" "beat=1" false
p.example.test 1 A 192.0.2.1 true
www.example.test 90 A 192.0.2.7 false
listed: <nil>
www.example.test 90 A 192.0.2.7 false
listed: <nil>
a._nomad.example.test 1 TXT "v=1" "beat=1" false
listed: <nil>
batch: 1 0 0
refused: 400 81044
`
	if err != nil || string(got) != want {
		t.Errorf("got %v and:\n%s", err, got)
	}
}
