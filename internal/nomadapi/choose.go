package nomadapi

import (
	"context"
	"fmt"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// Choose returns up to so many registrations of a service. Every caller gets the same ones.
func (c *Client) Choose(ctx context.Context, key registry.Key, most int) ([]registry.Registration, error) {
	return c.ChooseInJob(ctx, key, "", most)
}

// ChooseInJob is Choose among those of one job, or with "" of any.
func (c *Client) ChooseInJob(ctx context.Context, key registry.Key, job string, most int) ([]registry.Registration, error) {
	filter := ""
	if job != "" {
		filter = fmt.Sprintf("JobID == %#q", job)
	}
	registrations, _, err := c.Get(ctx, key, filter, Read{Stale: true, choose: most})
	c.avoidIfUnreachable(err)
	return registrations, err
}

// LeaderIndex returns the index of the whole table of services, which comes with any one of them.
func (c *Client) LeaderIndex(ctx context.Context, readable registry.Key) (uint64, error) {
	_, meta, err := c.Get(ctx, readable, "", Read{choose: 1})
	c.avoidIfUnreachable(err)
	return meta.Index, err
}

// avoidIfUnreachable moves on to the next agent for a caller that has no watch to do so.
func (c *Client) avoidIfUnreachable(err error) {
	switch FaultOf(err) {
	case "", Denied, Canceled:
	default:
		c.Avoid(err)
	}
}
