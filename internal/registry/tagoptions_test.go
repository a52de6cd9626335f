package registry

import (
	"slices"
	"testing"
)

func TestTagOptionsReadsTagsAsPeopleWriteThem(t *testing.T) {
	reg := Registration{Tags: []string{"blue", "dns.weight", "traefik.enable=true", " DNS.Health = Ignore\t", "dns.publish=a=b", "dns.ttl="}}
	var got []string
	for name, value := range reg.TagOptions() {
		got = append(got, name+"|"+value)
	}
	if want := []string{"dns.health|Ignore", "dns.publish|a=b", "dns.ttl|"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
