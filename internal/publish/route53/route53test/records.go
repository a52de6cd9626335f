package route53test

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/corednsnomad/coredns-nomad/internal/publish"
)

type recordSet struct {
	Name, Type    string
	SetIdentifier string `xml:",omitempty"`
	Weight        int    `xml:",omitempty"`
	TTL           *uint32
	Records       []struct{ Value string } `xml:"ResourceRecords>ResourceRecord"`
	AliasTarget   *struct{ DNSName string }
}

func (s *recordSet) values() (values []string) {
	for _, record := range s.Records {
		values = append(values, record.Value)
	}
	slices.Sort(values)
	return values
}

// stored returns a name as Route 53 lists it.
func stored(name string) string { return strings.ReplaceAll(dns.CanonicalName(name), "*", `\052`) }

func plain(name string) string { return strings.ReplaceAll(name, `\052`, "*") }

func reversed(name string) (text string) {
	for label := range strings.SplitSeq(strings.TrimSuffix(plain(name), "."), ".") {
		text = label + "." + text
	}
	return text
}

func find(sets []recordSet, like recordSet) (at int, found bool) {
	key := reversed(like.Name)
	return slices.BinarySearchFunc(sets, like, func(a, b recordSet) int {
		return cmp.Or(cmp.Compare(reversed(a.Name), key), cmp.Compare(a.Type, b.Type), cmp.Compare(a.SetIdentifier, b.SetIdentifier))
	})
}

// Add adds records by hand. Each is "name type data", where the data may be "alias" or "weighted:ID".
func (s *Server) Add(lines ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, line := range lines {
		fields := strings.SplitN(line, " ", 3)
		set, data := recordSet{Name: stored(fields[0]), Type: fields[1], TTL: new(uint32(300))}, fields[2]
		if id, isWeighted := strings.CutPrefix(data, "weighted:"); isWeighted {
			set.SetIdentifier, set.Weight, data = id, 1, "192.0.2.1"
		}
		at, found := find(s.sets, set)
		if !found {
			s.sets = slices.Insert(s.sets, at, set)
		}
		s.sets[at].TTL, s.sets[at].Records = set.TTL, append(s.sets[at].Records, struct{ Value string }{data})
		if data == "alias" {
			s.sets[at] = recordSet{Name: set.Name, Type: set.Type, AliasTarget: &struct{ DNSName string }{"lb.example.org."}}
		}
		s.history.Add(line)
	}
}

func (s *Server) list(w http.ResponseWriter, r *http.Request) {
	if !s.permits(w, "route53:ListResourceRecordSets", nil) {
		return
	}
	query, start := r.URL.Query(), 0
	if query.Has("type") && !query.Has("name") {
		s.fail(w, http.StatusBadRequest, "InvalidInput", "The input is not valid.")
		return
	}
	if query.Has("name") {
		start, _ = find(s.sets, recordSet{Name: stored(query.Get("name")), Type: query.Get("type"), SetIdentifier: query.Get("identifier")})
	}
	asked, _ := strconv.Atoi(query.Get("maxitems")) // 0 without it.
	page := struct {
		XMLName                                              xml.Name    `xml:"ListResourceRecordSetsResponse"`
		Sets                                                 []recordSet `xml:"ResourceRecordSets>ResourceRecordSet"`
		IsTruncated                                          bool
		NextRecordName, NextRecordType, NextRecordIdentifier string `xml:",omitempty"`
		MaxItems                                             int
	}{Sets: s.sets[start:], MaxItems: min(cmp.Or(asked, 300), 300)}
	if page.IsTruncated = len(page.Sets) > page.MaxItems; page.IsTruncated {
		next := page.Sets[page.MaxItems]
		page.Sets, page.NextRecordName, page.NextRecordType, page.NextRecordIdentifier = page.Sets[:page.MaxItems], next.Name, next.Type, next.SetIdentifier
	}
	reply(w, http.StatusOK, page)
}

type change struct {
	Action string
	Set    recordSet `xml:"ResourceRecordSet"`
}

func (s *Server) change(w http.ResponseWriter, body []byte) {
	var request struct {
		Changes []change `xml:"ChangeBatch>Changes>Change"`
	}
	if err := xml.Unmarshal(body, &request); err != nil || len(request.Changes) == 0 {
		s.fail(w, http.StatusBadRequest, "InvalidInput", "Invalid XML")
		return
	}
	keys := map[string][]string{}
	for i := range request.Changes {
		c := &request.Changes[i]
		c.Set.Name = stored(c.Set.Name)
		for key, value := range map[string]string{"Actions": c.Action, "RecordTypes": c.Set.Type, "NormalizedRecordNames": strings.TrimSuffix(c.Set.Name, ".")} {
			key = "route53:ChangeResourceRecordSets" + key
			keys[key] = append(keys[key], value)
		}
	}
	if !s.permits(w, "route53:ChangeResourceRecordSets", keys) {
		return
	}
	switch problem := s.commit(request.Changes); {
	case problem == "":
		reply(w, http.StatusOK, struct {
			XMLName xml.Name  `xml:"ChangeResourceRecordSetsResponse"`
			ID      string    `xml:"ChangeInfo>Id"`
			Status  string    `xml:"ChangeInfo>Status"`
			At      time.Time `xml:"ChangeInfo>SubmittedAt"`
		}{ID: fmt.Sprint("/change/C", s.requests), Status: "PENDING", At: time.Now().UTC()})
	case s.requests%2 == 0: // The service has both shapes.
		s.fail(w, http.StatusBadRequest, "InvalidChangeBatch", "["+problem+"]")
	default:
		reply(w, http.StatusBadRequest, struct {
			XMLName xml.Name `xml:"InvalidChangeBatch"`
			Message string   `xml:"Messages>Message"`
		}{Message: problem})
	}
}

// commit applies all changes, or returns what is wrong with one.
func (s *Server) commit(changes []change) (problem string) {
	sets, values, characters := slices.Clone(s.sets), 0, 0
	for _, c := range changes {
		values, characters = values+len(c.Set.Records), characters+len(strings.Join(c.Set.values(), ""))
		if problem = s.check(&c.Set); problem == "" {
			sets, problem = apply(sets, c)
		}
		switch {
		case problem != "":
			return problem
		case values > 1000:
			return "Number of records limit of 1000 exceeded."
		case characters > 32_000:
			return "RDATA character limit of 32000 exceeded."
		}
	}
	if len(sets) > max(len(s.sets), 10_000) {
		return "Resource record set limit of 10000 exceeded."
	}
	s.sets = sets
	for _, c := range changes {
		after := publish.RRset{Name: plain(c.Set.Name), Type: publish.Type(c.Set.Type)}
		if at, found := find(sets, c.Set); found {
			after.TTL, after.Data = *sets[at].TTL, sets[at].values()
		}
		s.history.Replace(after)
	}
	return ""
}

func (s *Server) check(set *recordSet) (problem string) {
	values := set.values()
	switch {
	case !dns.IsSubDomain(s.zone, set.Name) || set.Type == "CNAME" && set.Name == s.zone:
		return fmt.Sprintf("RRSet with DNS name %s is not permitted in zone %s", set.Name, s.zone)
	case set.TTL == nil || len(values) == 0 || len(values) > 400 || set.Type == "CNAME" && len(values) > 1:
		return "Invalid number of resource records, or no TTL"
	case len(slices.Compact(set.values())) < len(values):
		return "Duplicate Resource Record"
	}
	for _, value := range values {
		tooLong := len(value) > 4000 || slices.ContainsFunc(strings.Split(value, `"`), func(text string) bool { return len(text) > 255 })
		if _, err := dns.NewRR(". 0 " + set.Type + " " + value); err != nil || tooLong || set.Type == "TXT" && value[0] != '"' {
			return fmt.Sprintf("Invalid Resource Record: '%s'", value)
		}
	}
	return ""
}

func apply(sets []recordSet, c change) (after []recordSet, problem string) {
	label := fmt.Sprintf("resource record set [name='%s', type='%s']", c.Set.Name, c.Set.Type)
	at, found := find(sets, c.Set)
	switch {
	case c.Action == "DELETE" && !found:
		return nil, "Tried to delete " + label + " but it was not found"
	case c.Action == "DELETE" && (!slices.Equal(sets[at].values(), c.Set.values()) || *sets[at].TTL != *c.Set.TTL):
		return nil, "Tried to delete " + label + " but the values provided do not match the current values"
	case c.Action == "DELETE":
		return slices.Delete(sets, at, at+1), ""
	case c.Action != "CREATE":
		return nil, "The fake takes no " + c.Action + ", which could overwrite another's values"
	case found:
		return nil, "Tried to create " + label + " but it already exists"
	}
	for i, _ := find(sets, recordSet{Name: c.Set.Name}); i < len(sets) && sets[i].Name == c.Set.Name; i++ {
		if sets[i].Type == c.Set.Type {
			return nil, fmt.Sprintf("RRSet with DNS name %s, type %s cannot be created as other RRSets exist with the same name and type.", c.Set.Name, c.Set.Type)
		}
		if sets[i].Type == "CNAME" || c.Set.Type == "CNAME" {
			return nil, fmt.Sprintf("RRSet of type %s with DNS name %s is not permitted because a conflicting RRSet of type %s with the same DNS name already exists", c.Set.Type, c.Set.Name, sets[i].Type)
		}
	}
	return slices.Insert(sets, at, c.Set), ""
}
