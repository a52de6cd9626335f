package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/corednsnomad/coredns-nomad/test/rig"
)

type consul struct {
	server
	url string
}

// catalogEntry is the body of a request to register or deregister an instance.
type catalogEntry struct {
	Node, Address string
	ServiceID     string          `json:",omitempty"`
	Service       *catalogService `json:",omitempty"`
}

type catalogService struct {
	Service, Address string
	Port             uint16
	Tags             []string
}

func (b *bench) startConsul(services []service) consul {
	agent := rig.StartConsul(b)
	c := consul{server{Process: agent.Process, address: agent.Addr}, agent.URL}
	for _, s := range services {
		for i, instance := range s.instances {
			entry := consulNode(i)
			entry.Service = &catalogService{s.name, instance.Addr().String(), instance.Port(), []string{"http", "blue"}}
			agent.WaitUntil(b, func() error { return c.put("register", entry) })
		}
	}
	return c
}

// consulNode returns the node that has a service's instance of that number.
func consulNode(instance int) catalogEntry {
	return catalogEntry{Node: fmt.Sprint("node-", instance), Address: fmt.Sprint("10.0.0.", instance+1)}
}

// remover returns the function that takes a service's first instance out of the catalog.
func (c consul) remover(s service) func() error {
	entry := consulNode(0)
	entry.ServiceID = s.name
	return func() error { return c.put("deregister", entry) }
}

func (c consul) put(action string, entry catalogEntry) error {
	body, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	request, err := http.NewRequest(http.MethodPut, c.url+"/v1/catalog/"+action, bytes.NewReader(body))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if body, err = io.ReadAll(response.Body); err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %q", request.URL, response.Status, body)
	}
	return err
}
