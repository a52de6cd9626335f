package lifecycle

// shared is a part that runs for as long as any block uses it, so a reload that does
// not change its spec goes unnoticed. One that does makes a successor from its data.
type shared struct {
	loops
	// closers free what was opened for the loops.
	closers []func()
	users   int
}

func (g *Generation) use(s *shared) {
	s.users++
	g.parts = append(g.parts, part{s.start, s.leave})
}

func (s *shared) leave() {
	if s.users--; s.users > 0 {
		return
	}
	s.stop()
	for _, closer := range s.closers {
		closer()
	}
}
