VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
BINARY := bin/coredns
PLATFORMS := linux/amd64 linux/arm64

# Every go command, those that scripts and tests run included, gets the same
# settings, so that they share one set of compiled packages.
export CGO_ENABLED := 0
export GOFLAGS := $(shell go env GOFLAGS) -trimpath -tags=grpcnotrace

TEST_TOOLS := nomad nomad-1.3.14 nomad-1.6.3 consul nginx chromium dig haproxy knotd musl-gcc named named-checkzone prometheus promtool unbound
LAB_TOOLS := nomad named unbound cni-plugins lab-packages lab-postgres
TESTED = go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...

# End-to-end tests mostly wait, so more of them run at once than there are cores.
E2E_FLAGS ?= -count=1 -timeout=20m -parallel=4
LAB_FLAGS ?= -count=1 -timeout=20m -parallel=3
FUZZ_TIME ?= 10s
BENCH = go run ./test/bench $(BENCH_FLAGS)

.PHONY: build build-full dist demo screenshot test test-unit test-e2e test-old-nomad test-lab test-bench root tools lint vet fmt generate fuzz bench bench-scale bench-limits bench-settings clean
.NOTPARALLEL:

build:
	go build -ldflags '-s -w -X github.com/corednsnomad/coredns-nomad/internal/version.linked=$(VERSION)' -o '$(BINARY)' ./cmd/coredns

build-full:
	scripts/build-full bin/coredns-full

dist:
	scripts/dist '$(VERSION)' dist $(PLATFORMS)

demo: build
	go build -o bin/demo ./demo
	@nomad=$$(scripts/tool nomad) && exec bin/demo run "$$nomad" '$(BINARY)'

screenshot: build
	go build -o bin/demo ./demo
	go run ./test/screenshot docs/status.png

test: tools build test-unit test-e2e test-old-nomad

# With -race, Go 1.26 can crash when two threads fire timers of one synctest bubble at once.
# The detector goes by the order of events, so it finds races on one thread too.
# The tests at size would take minutes with it.
test-unit:
	CGO_ENABLED=1 go test -race -cpu=1 -skip '^TestAtSize' $$($(TESTED) | grep -Ev "^$$(go list -m)/test(/|$$)")
	go test -run '^TestAtSize' ./internal/peers ./internal/publish/... ./internal/watch

test-e2e: tools build
	go test $(E2E_FLAGS) $$(go list ./test/... | grep -v /test/bench)

test-old-nomad: tools build
	NOMAD_TOOL=nomad-1.3.14 go test $(E2E_FLAGS) -run '^TestCore' ./test
	NOMAD_TOOL=nomad-1.6.3 go test $(E2E_FLAGS) -run '^TestSystemJob$$' ./test

test-lab: root build
	scripts/tool $(LAB_TOOLS)
	go test -tags=grpcnotrace,lab $(LAB_FLAGS) ./test/lab

# Runs each experiment at a tiny size, and asserts no speed.
test-bench: root build
	go test $(E2E_FLAGS) ./test/bench

root:
	@[ "$$(id -u)" = 0 ] || { echo 'The lab needs root, to make namespaces and run dockerd. make test does not.' >&2; exit 1; }

tools:
	scripts/tool $(TEST_TOOLS)

lint:
	linter=$$(scripts/tool golangci-lint) && "$$linter" run ./...

vet:
	go vet -tags=grpcnotrace,lab,realzone ./...

fmt:
	linter=$$(scripts/tool golangci-lint) && "$$linter" fmt ./...

generate:
	go build -o bin/ google.golang.org/protobuf/cmd/protoc-gen-go google.golang.org/grpc/cmd/protoc-gen-go-grpc
	protoc=$$(scripts/tool protoc) && "$$protoc" --plugin=bin/protoc-gen-go --go_out=paths=source_relative:. \
		--plugin=bin/protoc-gen-go-grpc --go-grpc_out=paths=source_relative,require_unimplemented_servers=false:. internal/peers/wire/peers.proto

fuzz:
	scripts/fuzz $(FUZZ_TIME)

bench: build bin/stock/coredns
	$(BENCH) -chart docs/bench.svg compare outside kinds

bench-scale: build
	$(BENCH) growth one-change footprint churn scale sizing peers followers herd

bench-limits: root build
	$(BENCH) limits

bench-settings: build
	$(BENCH) settings

bin/stock/coredns:
	GOBIN='$(CURDIR)/$(@D)' go install -ldflags '-s -w' github.com/coredns/coredns@v1.15.0

clean:
	rm -rf bin dist
