package registry

// Owner says whose an allocation is, in Nomad's letter case.
type Owner struct {
	Namespace string `json:"namespace"`
	// Job is text from a job, cut to MaxOwnerJob characters.
	Job string `json:"job"`
}

// MaxOwnerJob is the length of the longest namespace too.
const MaxOwnerJob = 128
