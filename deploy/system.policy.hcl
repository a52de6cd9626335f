# What the job in system.nomad.hcl may do.
#
#   nomad acl policy apply -namespace default -job coredns coredns deploy/system.policy.hcl

# Services and their checks. Nomad has no narrower capability for those: read-job
# also lets its holder read job specifications and allocations.
namespace "*" {
  capabilities = ["read-job"]
}

# The secret that the peers make and share. A rule for one namespace replaces
# the rule for "*" there, so it repeats read-job.
namespace "default" {
  capabilities = ["read-job"]

  variables {
    path "nomad/jobs/coredns/peers" {
      capabilities = ["read", "write"]
    }
  }
}

# The names of nodes.
node {
  policy = "read"
}
