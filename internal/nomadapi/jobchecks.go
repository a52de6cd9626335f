package nomadapi

import (
	"context"
	"crypto/md5"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/corednsnomad/coredns-nomad/internal/registry"
)

// allocationJob is the part of an allocation that declares services. The rest,
// with its templates and secrets, is never decoded.
type allocationJob struct {
	allocation
	TaskGroup string
	Job       struct{ TaskGroups []jobGroup }
}

type jobGroup struct {
	Name     string
	Services []jobService
	Tasks    []struct {
		Name     string
		Services []jobService
	}
}

type jobService struct {
	Name, TaskName, PortLabel, Provider, Address, AddressMode string
	Checks                                                    []jobCheck
}

type jobCheck struct {
	TaskName, Name, Type, PortLabel, OnUpdate, AddressMode string
	Protocol, Path, Method, Body                           string
	Interval, Timeout                                      time.Duration
	Header                                                 map[string][]string
	TLSSkipVerify                                          bool
}

// ServiceBlocks returns the Nomad services that an allocation's job declares for it.
// The leader answers, since another server may have the job from before an update.
func (c *Client) ServiceBlocks(ctx context.Context, namespace, alloc string) ([]registry.ServiceBlock, error) {
	if !plainName.MatchString(alloc) {
		return nil, malformed("allocation ID %q", alloc)
	}
	ctx, cancel, query := Read{}.prepare(ctx, namespace)
	defer cancel()
	var declared allocationJob
	err := c.do(ctx, call{endpoint: "allocation", path: "/v1/allocation/" + alloc, query: query, read: func(reply *http.Response, _ *agent) (err error) {
		declared, err = decode[allocationJob](reply)
		return err
	}})
	if err != nil {
		return nil, err
	}
	for _, group := range declared.Job.TaskGroups {
		if group.Name == declared.TaskGroup {
			return group.blocks(alloc, &declared.allocation), nil
		}
	}
	return nil, malformed("the job of allocation %q lacks its group", alloc)
}

// blocks lists the services in the order in which Nomad starts their checks.
func (g *jobGroup) blocks(alloc string, placed *allocation) []registry.ServiceBlock {
	var blocks []registry.ServiceBlock
	started := map[string]bool{}
	add := func(owner string, services []jobService) {
		for _, service := range services {
			if service.Provider != "nomad" {
				continue
			}
			block := registry.ServiceBlock{
				RegistrationID: fmt.Sprintf("_nomad-task-%s-%s-%s-%s", alloc, owner, service.Name, service.PortLabel),
				Name:           service.Name,
				Task:           service.TaskName,
			}
			for _, check := range service.Checks {
				ids := check.ids(alloc, g.Name)
				if !started[ids[0]] {
					started[ids[0]] = true
					block.Checks = append(block.Checks, registry.CheckBlock{Name: check.Name, IDs: ids, Request: check.request(&service, placed)})
				}
			}
			blocks = append(blocks, block)
		}
	}
	add("group-"+g.Name, g.Services)
	for _, task := range g.Tasks {
		add(task.Name, task.Services)
	}
	return blocks
}

// ids returns the check's ID in each form that Nomad has used, newest first. Nothing
// else tells apart the results of two checks with one name. Nomad does not
// promise the form, so a result that matches none is joined by its names.
func (c *jobCheck) ids(alloc, group string) []string {
	fields := []byte(alloc + group + c.TaskName + c.Name + c.Type + c.PortLabel + c.OnUpdate + c.AddressMode)
	fields = binary.LittleEndian.AppendUint64(fields, uint64(c.Interval))
	fields = binary.LittleEndian.AppendUint64(fields, uint64(c.Timeout))
	fields = append(fields, c.Protocol+c.Path+c.Method...)
	withTLS := strconv.AppendBool(slices.Clone(fields), c.TLSSkipVerify)
	return []string{
		fmt.Sprintf("%x", sha256.Sum256(withTLS)),
		fmt.Sprintf("%x", md5.Sum(withTLS)),
		fmt.Sprintf("%x", md5.Sum(fields)),
	}
}
