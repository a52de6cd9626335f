version: "2"

run:
  timeout: 15m
  allow-parallel-runners: true
  build-tags: [grpcnotrace, lab]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - exhaustive
    - gocheckcompilerdirectives
    - gocritic
    - intrange
    - makezero
    - misspell
    - modernize
    - nilerr
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - predeclared
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        main:
          list-mode: lax
          allow:
            - github.com/hashicorp/nomad/api
          deny:
            - pkg: github.com/hashicorp/nomad
              desc: only its api module is open source
            - pkg: github.com/coredns/coredns/core/plugin
              desc: it links the stock nomad plugin, and a second registration panics
            - pkg: github.com/coredns/coredns/test
              desc: it imports core/plugin
        answers:
          files: ["**/internal/view/*", "**/internal/reply/*", "**/internal/xfr/*", "!$test"]
          list-mode: lax
          deny:
            - pkg: github.com/corednsnomad/coredns-nomad/internal/config
              desc: config fills view.Options, so that the query path needs nothing of the Corefile
            - pkg: github.com/corednsnomad/coredns-nomad/internal/nomadapi
              desc: a query never waits for Nomad
        wiring:
          files: ["**/internal/**", "**/cmd/**", "**/test/**", "**/demo/**"]
          list-mode: lax
          deny:
            - pkg: github.com/corednsnomad/coredns-nomad/internal/lifecycle
              desc: only the root connects the parts
    exhaustive:
      default-signifies-exhaustive: true
    govet:
      enable:
        - nilness
        - unusedwrite
    misspell:
      ignore-rules:
        - transferer # the name of an interface of CoreDNS
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # Close, Flush, Remove and printing

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/corednsnomad/coredns-nomad

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
