package nomadapi

import (
	"encoding/json"
	"fmt"
	"testing"
)

func TestNetworkOfAnAllocation(t *testing.T) {
	const ports = `"Ports": [{"HostIP": "10.0.0.1", "Value": 31000, "To": 5432}, {"HostIP": "10.0.0.1", "Value": 31001, "To": -1},
		{"HostIP": "10.0.0.1", "Value": 31002}, {"HostIP": "", "Value": 1}]`
	const mapped = "false map[10.0.0.1:31000:172.26.64.2:5432 10.0.0.1:31001:172.26.64.2:31001 10.0.0.1:31002:172.26.64.2:31002]"
	for _, row := range []struct{ networks, status, want string }{
		{`[{"Mode": "bridge"}]`, `{"Address": "172.26.64.2"}`, mapped},
		{`[null, {"Mode": "cni/mine"}]`, `{"Address": "172.26.64.2"}`, mapped},
		{`[{"Mode": "bridge"}]`, `null`, "true map[]"},
		{`[{"Mode": "bridge"}]`, `{"Address": ""}`, "true map[]"},
		{`[{"Mode": "bridge"}]`, `{"Address": "fd00::2"}`, "false map[]"},
		{`[{"Mode": "host"}]`, `{"Address": ""}`, "false map[]"},
		{`[{"Mode": ""}]`, `null`, "false map[]"},
		{`null`, `null`, "false map[]"},
	} {
		var read allocation
		text := fmt.Sprintf(`{"AllocatedResources": {"Shared": {"Networks": %s, %s}}, "NetworkStatus": %s}`, row.networks, ports, row.status)
		if err := json.Unmarshal([]byte(text), &read); err != nil {
			t.Fatal(err)
		}
		if got := read.network(); fmt.Sprint(got.Pending, got.Ports) != row.want {
			t.Errorf("%s with %s: got %+v, want %s", row.networks, row.status, got, row.want)
		}
	}
}
