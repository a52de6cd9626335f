//go:build !linux

package bridges

import "context"

// Read returns no links: no other system has these bridges.
func Read() (Links, error) { return nil, nil }

func watch(context.Context, func() error) error { return nil }
