//go:build !linux

package allocs

import "errors"

func openKernel() (kernel, error) { return nil, errors.New("short_names needs Linux") }
