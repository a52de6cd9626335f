package nomadapi

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/http"

	"github.com/hashicorp/nomad/api"
)

// Item is one item of a Nomad variable. No error holds its text.
type Item struct {
	Client                *Client
	Namespace, Path, Name string
	// Fallback is the item to read if the variable has none of that name.
	Fallback string
}

// Read returns fs.ErrNotExist if there is no such variable.
func (i Item) Read(ctx context.Context) (string, error) {
	text, _, err := i.read(ctx, Read{})
	return text, err
}

// read also returns the variable's index, or 0 if it got none.
func (i Item) read(ctx context.Context, read Read) (text string, index uint64, err error) {
	ctx, cancel, query := read.prepare(ctx, i.Namespace)
	defer cancel()
	var variable api.Variable
	err = i.Client.do(ctx, call{endpoint: "variable", path: "/v1/var/" + i.Path, query: query, read: func(reply *http.Response, _ *agent) (err error) {
		variable, err = decode[api.Variable](reply)
		return err
	}})
	text, found := variable.Items[i.Name]
	if !found && i.Fallback != "" {
		text, found = variable.Items[i.Fallback]
	}
	switch {
	case FaultOf(err) == NotFound:
		return "", 0, fs.ErrNotExist
	case err != nil:
		i.Client.avoidIfUnreachable(err)
		return "", 0, err
	case !found:
		return "", variable.ModifyIndex, fmt.Errorf("the variable %q has no item %q", i.Path, i.Name)
	}
	return text, variable.ModifyIndex, nil
}

// Create makes the variable by check-and-set, and returns the item of whoever made it first.
func (i Item) Create(ctx context.Context, text string) (string, error) {
	body, err := json.Marshal(api.Variable{Namespace: i.Namespace, Path: i.Path, Items: api.VariableItems{i.Name: text}})
	if err != nil {
		return "", err
	}
	putCtx, cancel, query := Read{}.prepare(ctx, i.Namespace)
	defer cancel()
	query.Set("cas", "0")
	ignore := func(*http.Response, *agent) error { return nil }
	refusal := i.Client.do(putCtx, call{endpoint: "variable", path: "/v1/var/" + i.Path, query: query, put: body, read: ignore})
	if refusal == nil {
		return text, nil
	}
	text, err = i.Read(ctx)
	if err != nil {
		// Only the kind of refusal: Nomad answers a conflict with the other variable, items and all.
		return "", fmt.Errorf("the variable %q does not exist, and cannot be created (%s)", i.Path, FaultOf(refusal))
	}
	return text, nil
}
