package health

import (
	"slices"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// job is the services that an allocation's job declares.
type job struct {
	// literal holds, by registration ID, those that have no variable in it.
	literal  map[string]*registry.ServiceBlock
	patterns []*registry.ServiceBlock
	checkIDs map[string]bool
	size     int
}

func newJob(blocks []registry.ServiceBlock) *job {
	declared := &job{literal: map[string]*registry.ServiceBlock{}, checkIDs: map[string]bool{}}
	for i := range blocks {
		block := &blocks[i]
		declared.size += blockSize(block)
		if strings.Contains(block.RegistrationID, "${") {
			declared.patterns = append(declared.patterns, block)
		} else {
			declared.literal[block.RegistrationID] = block
		}
		for _, check := range block.Checks {
			for _, id := range check.IDs {
				declared.checkIDs[id] = true
			}
		}
	}
	return declared
}

// blocksOf returns the services that may have registered the instance.
func (j *job) blocksOf(inst *instance) []*registry.ServiceBlock {
	if block := j.literal[inst.id]; block != nil {
		return []*registry.ServiceBlock{block}
	}
	return keep(j.patterns, func(block *registry.ServiceBlock) bool {
		return fits(inst.id, block.RegistrationID) && fits(inst.service.key.Service, block.Name)
	})
}

// presence returns whether the job gives the instance checks. It may be called on nil.
func (j *job) presence(inst *instance) presence {
	if j == nil {
		return unknownChecks
	}
	blocks := j.blocksOf(inst)
	checked := slices.ContainsFunc(blocks, func(block *registry.ServiceBlock) bool { return len(block.Checks) > 0 })
	unchecked := slices.ContainsFunc(blocks, func(block *registry.ServiceBlock) bool { return len(block.Checks) == 0 })
	switch {
	case checked == unchecked:
		return unknownChecks
	case checked:
		return someChecks
	default:
		return noChecks
	}
}
