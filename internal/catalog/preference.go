package catalog

// Preference returns the priority and the weight that the instance's tags give its SRV record.
func (i *Instance) Preference() (priority, weight uint16) {
	member := memberOf(i)
	return member.Priority, uint16(member.Weight)
}
