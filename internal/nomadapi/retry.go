package nomadapi

import "context"

// maxServers is the size of the largest cluster that Nomad recommends.
const maxServers = 5

type everyServerKey struct{}

// TryEveryServer returns a context whose requests are repeated at once if a server fails.
// An agent knows of dead servers only by trying: it passes the error on, and then
// moves to its next server. It also moves on from a live one after any refusal.
func TryEveryServer(ctx context.Context) context.Context {
	return context.WithValue(ctx, everyServerKey{}, true)
}

func (c *Client) do(ctx context.Context, call call) error {
	for tries := 1; ; tries++ {
		err := c.try(ctx, call)
		serverFailed := FaultOf(err) == Unverified || FaultOf(err) == ServerError && !aclsDisabled(err)
		if !serverFailed || tries == maxServers || ctx.Value(everyServerKey{}) == nil {
			return err
		}
	}
}
