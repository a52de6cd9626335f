package cloudflaretest

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sort"
	"strings"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

type record struct {
	ID      string   `json:"id"`
	Name    string   `json:"name"`
	Type    string   `json:"type"`
	Content string   `json:"content"`
	TTL     uint32   `json:"ttl"`
	Proxied bool     `json:"proxied"`
	Data    *srvData `json:"data,omitempty"`
}

type srvData struct {
	Priority uint16 `json:"priority"`
	Weight   uint16 `json:"weight"`
	Port     uint16 `json:"port"`
	Target   string `json:"target"`
}

// data is as in a zone file.
func (r *record) data() string {
	switch r.Type {
	case "SRV":
		return fmt.Sprint(r.Data.Priority, " ", r.Content, ".")
	case "CNAME":
		return r.Content + "."
	}
	return r.Content
}

// named returns the bounds of a name's records.
func named(records []record, name string) (from, to int) {
	return sort.Search(len(records), func(i int) bool { return records[i].Name >= name }),
		sort.Search(len(records), func(i int) bool { return records[i].Name > name })
}

func (s *Server) insert(records []record, r *record) []record {
	s.lastID++
	r.ID = fmt.Sprintf("%032x", s.lastID)
	_, at := named(records, r.Name)
	return slices.Insert(records, at, *r)
}

// Add adds records by hand. Each is "name type data", where the data may be "proxied". It takes no SRV record.
func (s *Server) Add(lines ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, line := range lines {
		fields := strings.SplitN(line, " ", 3)
		r := record{Name: strings.TrimSuffix(fields[0], "."), Type: fields[1], Content: strings.TrimSuffix(fields[2], "."), TTL: 1}
		if r.Content == "proxied" {
			r.Content, r.Proxied = "192.0.2.1", true
		}
		s.records = s.insert(s.records, &r)
		s.repeat(r)
	}
}

// repeat gives the history a record's set. Its TTL there is the latest record's, and 0 beside one that was added by hand.
func (s *Server) repeat(like record) {
	set := publish.RRset{Name: like.Name + ".", Type: publish.Type(like.Type)}
	from, to := named(s.records, like.Name)
	byHand := false
	for _, r := range s.records[from:to] {
		if r.Type == like.Type {
			set.Data, set.TTL, byHand = append(set.Data, r.data()), r.TTL, byHand || r.TTL == 1
		}
	}
	if byHand {
		set.TTL = 0
	}
	s.history.Replace(set)
}

type batch struct {
	Deletes []record `json:"deletes"`
	Patches []record `json:"patches"`
	Posts   []record `json:"posts"`
}

func (s *Server) batch(w http.ResponseWriter, r *http.Request) {
	var b batch
	decoder := json.NewDecoder(r.Body)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&b); err != nil || r.Header.Get("Content-Type") != "application/json" {
		fail(w, http.StatusBadRequest, problem{Code: 9207, Message: fmt.Sprint("Request body is invalid: ", err)})
		return
	}
	after, cause := s.apply(&b)
	if cause != nil {
		fail(w, http.StatusBadRequest, *cause)
		return
	}
	s.records = after
	for _, r := range slices.Concat(b.Deletes, b.Patches, b.Posts) {
		s.repeat(r)
	}
	send(w, http.StatusOK, b, nil)
}

// apply returns the zone after a batch, whose records it fills in, or the first error.
func (s *Server) apply(b *batch) ([]record, *problem) {
	if len(b.Deletes)+len(b.Patches)+len(b.Posts) > 200 {
		return nil, invalid(1004, "Too many operations in the batch.")
	}
	records := slices.Clone(s.records)
	find := func(id string) int { return slices.IndexFunc(records, func(r record) bool { return r.ID == id }) }
	missing := &problem{Code: 81044, Message: "Record does not exist."}
	for i, r := range b.Deletes {
		at := find(r.ID)
		if at < 0 {
			return nil, missing
		}
		b.Deletes[i] = records[at]
		records = slices.Delete(records, at, at+1)
	}
	for i, r := range b.Patches {
		at := find(r.ID)
		if at < 0 {
			return nil, missing
		}
		if cause := checkTTL(r.TTL); cause != nil {
			return nil, cause
		}
		records[at].TTL = r.TTL
		b.Patches[i] = records[at]
	}
	for i := range b.Posts {
		r := &b.Posts[i]
		if cause := s.normalize(r); cause != nil {
			return nil, cause
		}
		from, to := named(records, r.Name)
		if cause := checkBeside(r, records[from:to]); cause != nil {
			return nil, cause
		}
		if records = s.insert(records, r); len(records) > s.Quota {
			return nil, &problem{Code: 81045, Message: "Record quota exceeded."}
		}
	}
	return records, nil
}

func invalid(code int, message string) *problem {
	return &problem{Code: 1004, Message: "DNS Validation Error", Chain: []problem{{Code: code, Message: message}}}
}

func checkTTL(ttl uint32) *problem {
	if ttl != 1 && (ttl < 60 || ttl > 86400) {
		return invalid(9021, "TTL must be between 60 and 86400 seconds, or 1 for Automatic.")
	}
	return nil
}

func (s *Server) normalize(r *record) *problem {
	if r.Name = strings.ToLower(strings.TrimSuffix(r.Name, ".")); !strings.HasSuffix("."+r.Name, "."+s.zone) {
		r.Name += "." + s.zone
	}
	valid := r.Content != "" && len(r.Content) <= 4096
	switch r.Type {
	case "A", "AAAA":
		address, err := netip.ParseAddr(r.Content)
		r.Content, valid = address.String(), err == nil && address.Is4() == (r.Type == "A")
	case "SRV":
		if valid = r.Data != nil && r.Data.Target != ""; valid {
			r.Content = fmt.Sprint(r.Data.Weight, r.Data.Port, " ", r.Data.Target)
		}
	case "TXT":
		valid = valid && r.Content[0] == '"' && !slices.ContainsFunc(strings.Split(r.Content, `"`), func(text string) bool { return len(text) > 255 })
	}
	if !valid {
		return invalid(9005, "Content for "+r.Type+" record is invalid.")
	}
	return checkTTL(r.TTL)
}

func checkBeside(r *record, others []record) *problem {
	isAddress := func(rrtype string) bool { return rrtype == "A" || rrtype == "AAAA" || rrtype == "CNAME" }
	characters := len(r.Content)
	for _, other := range others {
		switch {
		case other.Type == r.Type && other.data() == r.data():
			return &problem{Code: 81058, Message: "An identical record already exists."}
		case r.Type == "CNAME" && isAddress(other.Type):
			return &problem{Code: 81053, Message: "An A, AAAA, or CNAME record with that host already exists."}
		case other.Type == "CNAME" && isAddress(r.Type):
			return &problem{Code: 81054, Message: "A CNAME record with that host already exists."}
		case other.Type == r.Type:
			characters += len(other.Content)
		}
	}
	if characters > 8192 {
		return invalid(1004, "The records of this name and type are too long.")
	}
	return nil
}
