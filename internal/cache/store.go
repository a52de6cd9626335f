package cache

import (
	"sync"

	"github.com/corednsnomad/coredns-nomad/internal/memory"
)

// entryOverhead covers an entry's struct and its place in a map that has just grown.
const entryOverhead = 232

// store holds entries in two generations. When the recent one has
// half of the account, the other is dropped, and so is whatever nobody has asked for since.
type store struct {
	account *memory.Account

	mu                      sync.Mutex
	recent, older           map[key]*entry
	recentBytes, olderBytes int
}

func newStore(account *memory.Account) *store {
	return &store{account: account, recent: map[key]*entry{}}
}

func sizeOf(k key, e *entry) int { return entryOverhead + len(k.name) + cap(e.wire) }

func (s *store) get(k key) *entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.recent[k]
	if e == nil {
		if e = s.older[k]; e != nil {
			s.setLocked(k, e)
		}
	}
	return e
}

// set forgets the key if e is nil.
func (s *store) set(k key, e *entry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setLocked(k, e)
}

func (s *store) setLocked(k key, e *entry) {
	s.recentBytes -= remove(s.recent, k)
	s.olderBytes -= remove(s.older, k)
	if half := s.account.Limit() / 2; e != nil && sizeOf(k, e) <= half {
		if s.recentBytes+sizeOf(k, e) > half {
			s.older, s.olderBytes = s.recent, s.recentBytes
			s.recent, s.recentBytes = map[key]*entry{}, 0
		}
		s.recent[k] = e
		s.recentBytes += sizeOf(k, e)
	}
	s.account.SetUsed(s.recentBytes + s.olderBytes)
}

func remove(generation map[key]*entry, k key) (bytes int) {
	e := generation[k]
	if e == nil {
		return 0
	}
	delete(generation, k)
	return sizeOf(k, e)
}
