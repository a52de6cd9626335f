package registry

// Job names a job as Nomad does.
type Job struct {
	Namespace, ID string
}

// Missing is the services that a job should run, and of which it has no instance.
type Missing struct {
	Job Job
	// Services is shared and never modified.
	Services []string
}
