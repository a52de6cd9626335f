package main

// CoreDNS runs each query on a new goroutine. Its stack starts at 2 KiB and is copied
// twice on the way through the plugins, which takes more time than any plugin does. Go
// has no setting for the first size, but derives it from the average depth of all
// goroutines at the last collection. A few deep ones that sleep raise that average.
const (
	sleepers     = 256
	sleeperDepth = 6500 // With the runtime's reserve, just under 8 KiB.
)

func raiseInitialStackSize() {
	for range sleepers {
		go sleepDeep(nil)
	}
}

//go:noinline
func sleepDeep(never <-chan int) byte {
	var padding [sleeperDepth]byte
	padding[<-never]++
	return padding[<-never]
}
