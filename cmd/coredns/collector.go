package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// By default Go collects each time the heap has doubled. With a small record set that is
// after a few thousand queries, and takes a tenth of their CPU time. So a small heap may
// grow further, by at most minGarbage, and a large one is left to the default.
const (
	minGarbage                     = 32 << 20
	defaultGCPercent, maxGCPercent = 100, 400
)

// spaceOutCollections does nothing if the operator has set GOGC. GOMEMLIMIT holds either way.
func spaceOutCollections() {
	if os.Getenv("GOGC") == "" {
		adjustAfterEachCollection(defaultGCPercent)
	}
}

func adjustAfterEachCollection(previous int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	percent := int(min(max(100*minGarbage/(live[0].Value.Uint64()+1), defaultGCPercent), maxGCPercent))
	if percent != previous {
		debug.SetGCPercent(percent)
	}
	// The next collection frees this object, and so calls us again.
	runtime.AddCleanup(new(*byte), adjustAfterEachCollection, percent)
}
