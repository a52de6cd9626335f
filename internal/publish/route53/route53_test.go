package route53

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
	"github.com/corednsnomad/coredns-nomad/internal/publish/publishtest"
	"github.com/corednsnomad/coredns-nomad/internal/publish/route53/route53test"
)

const zone = "example.com."

func writeFile(t *testing.T, path, text string) string {
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// withFake runs a test under controlled time, with a client that has the right key.
func withFake(t *testing.T, test func(*testing.T, *route53test.Server, *Client)) {
	route53test.Isolate(t, "http://127.0.0.1:1")
	synctest.Test(t, func(t *testing.T) {
		server := route53test.New(zone, &publishtest.Primary{})
		client := New(zone, route53test.ZoneID, writeFile(t, filepath.Join(t.TempDir(), "key"), route53test.KeyText))
		client.Transport = publishtest.InMemory(server)
		test(t, server, client)
	})
}

func read(t *testing.T, c *Client, names ...string) ([]publish.Record, error) {
	query := publish.Query{Below: publish.OwnersName(zone), Names: map[string]struct{}{}}
	for _, name := range names {
		query.Names[name] = struct{}{}
	}
	var got publishtest.Recorder
	err := c.Read(t.Context(), query, &got)
	return got.Records, err
}

func create(name string, rrtype publish.Type, data ...string) publish.Update {
	return publish.Update{Changes: []publish.Change{{New: publish.RRset{Name: name, Type: rrtype, Data: data}}}}
}

func TestConformsUnderTheShippedPolicy(t *testing.T) {
	text, err := os.ReadFile("../../../deploy/route53.policy.json")
	var policy struct {
		Statement []struct {
			Action    string
			Condition map[string]map[string][]string
		}
	}
	if err := errors.Join(err, json.Unmarshal([]byte(strings.Replace(string(text), `"www.`, `"*conformance.`, 1)), &policy)); err != nil {
		t.Fatal(err)
	}
	withFake(t, func(t *testing.T, server *route53test.Server, client *Client) {
		server.Permit = func(action string, keys map[string][]string) (permitted bool) {
			for _, statement := range policy.Statement {
				matches := statement.Action == action
				for key, patterns := range statement.Condition["ForAllValues:StringLike"] {
					for _, value := range keys[key] {
						matches = matches && slices.ContainsFunc(patterns, func(pattern string) bool {
							like, _ := path.Match(pattern, value)
							return like
						})
					}
				}
				permitted = permitted || matches
			}
			return permitted
		}
		publishtest.Conform(t, client, zone)
		for _, update := range []publish.Update{create("other."+zone, publish.A, "192.0.2.1"), create("conformance."+zone, publish.NS, "ns.example.")} {
			if err := client.Write(t.Context(), update); !errors.Is(err, publish.ErrRefused) || !strings.Contains(err.Error(), "IAM policy") {
				t.Errorf("%v: got %v", update, err)
			}
		}
	})
}

func TestAtSizeListingSkipsToWhatIsAskedFor(t *testing.T) {
	withFake(t, func(t *testing.T, server *route53test.Server, client *Client) {
		var names []string
		for i := range 400 {
			for _, format := range []string{"n%d.", "n%d-x.", "*.n%d.", "a.n%d.", "o%d._owner._nomad."} {
				name := fmt.Sprintf(format, i) + zone
				names = append(names, name)
				server.Add(name+" A 192.0.2.1", name+" AAAA weighted:1", name+" AAAA weighted:2")
			}
		}
		random := rand.New(rand.NewPCG(1, 1))
		for _, count := range []int{0, 1, 5, 2000} {
			random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
			before, _ := server.Requests()
			records, err := read(t, client, append(names[:count:count], "missing."+zone)...)
			got := map[string]int{}
			for _, record := range records {
				got[record.Name]++
			}
			for i, name := range names {
				if want := map[bool]int{true: 3}[i < count || name[0] == 'o']; got[name] != want {
					t.Fatalf("of %d names: %s has %d records, want %d: %v", count, name, got[name], want, err)
				}
			}
			// The heartbeats take five pages, and the zone 21.
			if after, _ := server.Requests(); after-before > min(count+7, 21) {
				t.Errorf("%d names took %d requests", count, after-before)
			}
		}
	})
}

func TestValueKeepsItsSpelling(t *testing.T) {
	withFake(t, func(t *testing.T, server *route53test.Server, client *Client) {
		server.Add("a."+zone+" AAAA 2001:DB8:0::1", "b."+zone+" CNAME LB.example.org")
		records, err := read(t, client, "a."+zone, "b."+zone)
		if err != nil || len(records) != 2 || records[0].Data != "2001:db8::1" || records[1].Data != "lb.example.org." {
			t.Fatalf("got %v, %v", records, err)
		}
		for _, r := range records {
			old := publish.RRset{Name: r.Name, Type: r.Type, TTL: r.TTL, Data: []string{r.Data}}
			if err := client.Write(t.Context(), publish.Update{Changes: []publish.Change{{Old: old}}}); err != nil {
				t.Errorf("deleting %v: %v", r, err)
			}
		}
	})
}

func TestAtSizeWhatRoute53WouldRefuseIsRefused(t *testing.T) {
	withFake(t, func(t *testing.T, _ *route53test.Server, client *Client) {
		var large, long publish.Update
		for i := range 1001 {
			large.Changes = append(large.Changes, create(fmt.Sprint("n", i, ".", zone), publish.A, "192.0.2.1").Changes...)
		}
		for i := range 200 {
			long.Changes = append(long.Changes, create(fmt.Sprint("n", i, ".", zone), publish.TXT, `"`+strings.Repeat("x", 200)+`"`).Changes...)
		}
		for want, update := range map[string]publish.Update{
			"limit of 1000": large, "limit of 32000": long,
			"Invalid Resource Record": create("a."+zone, publish.TXT, `"`+strings.Repeat("x", 256)+`"`),
			"not permitted in zone":   create("a.example.org.", publish.A, "192.0.2.1"),
		} {
			for range 2 { // Once for each shape of the error.
				if err := client.Write(t.Context(), update); !errors.Is(err, publish.ErrRefused) || !strings.Contains(err.Error(), want) {
					t.Errorf("got %v, want %q", err, want)
				}
			}
		}
	})
}

func TestKeyAsPeopleSaveIt(t *testing.T) {
	const good = route53test.KeyText
	withFake(t, func(t *testing.T, _ *route53test.Server, client *Client) {
		for text, want := range map[string]string{
			"\ufeff# aws_access_key_id = old\r\n" + strings.ReplaceAll(good, "\n", "\r\n"):                                          "",
			"export AWS_ACCESS_KEY_ID=\"" + route53test.AccessKeyID + "\"\n\tAWS_SECRET_ACCESS_KEY='" + route53test.SecretKey + "'": "",
			"Access key ID,Secret access key\r\nx,y":                                                                                "expected both",
			`{"AccessKey":{"AccessKeyId":"x"}}`:                                                                                     "expected both",
			good + good:                                                                                                             "of one profile",
			"aws_access_key_id = x":                                                                                                 "expected both",
			strings.Replace(good, "AKID", "X", 1):                                                                                   "InvalidClientTokenId",
			strings.Replace(good, "+", "x", 1):                                                                                      "SignatureDoesNotMatch",
			route53test.SecretKey:                                                                                                   "found no AWS credentials",
		} {
			writeFile(t, client.keyFile, text)
			client.api = nil // The SDK keeps the signing key of an access key's ID, whatever its secret.
			_, err := read(t, client)
			if want == "" && err == nil {
				continue
			}
			if !errors.Is(err, publish.ErrKey) || want == "" || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret/") {
				t.Errorf("%q: got %v, want %q", text, err, want)
			}
		}
	})
}

func TestWorkloadIdentityIsReadAgainAtEachRenewal(t *testing.T) {
	withFake(t, func(t *testing.T, server *route53test.Server, client *Client) {
		token := filepath.Join(t.TempDir(), "nomad_aws.jwt")
		t.Setenv("AWS_ROLE_ARN", route53test.RoleARN)
		t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", token)
		client.keyFile += ".missing"
		for _, text := range []string{"first", "second", "third"} {
			server.Trusts = func(token string) bool { return token == text }
			writeFile(t, token, text)
			if _, err := read(t, client); err != nil {
				t.Fatalf("with the %s token: %v", text, err)
			}
			time.Sleep(61 * time.Minute)
		}
		server.Trusts = func(string) bool { return false }
		if _, err := read(t, client); !errors.Is(err, publish.ErrKey) || !strings.Contains(err.Error(), "trust policy") {
			t.Errorf("got %v", err)
		}
	})
}
