# Each target installs what it needs into .tools/. Only Go, Python 3 and make are assumed.
MODULE := github.com/callboard/callboard
TOOLS  := $(CURDIR)/.tools
VENV   := $(TOOLS)/venv
PROTOC := PATH="$(TOOLS)/bin:$$PATH" $(TOOLS)/protoc/bin/python -m grpc_tools.protoc -Iproto
# Many images set this. Each process of an engine would then compile all that it imports, which doubles its start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: build test test-go test-slow chaos lint lint-go generate generate-go generate-api check-generated

build:
	go build -o bin/ ./cmd/...

test: test-go

# These packages start no goroutines, or only other programs, so the race detector would only slow them.
SEQUENTIAL := bench|codegen|pipeline|rl|scheduler|internal/(base/pipefile|planner|head/raftlog|test/(layout|simulation))
# These start hundreds of runs, which would take `make test` past 8 minutes on two cores.
MANY_RUNS := internal/test/e2e/endings internal/test/e2e/pins internal/test/e2e/checkpoints internal/test/e2e/debugging
MANY_CLUSTERS := internal/test/e2e/clusters internal/test/e2e/faults
# Collecting garbage less often saves the compiler and the linter a quarter of their time. Tests run without that.
ROOMY := GOGC=400 GOMEMLIMIT=4GiB
# The linter runs go vet.
GO_TEST := $(ROOMY) GORACE=atexit_sleep_ms=0 go test -exec 'env -u GOGC -u GOMEMLIMIT' -vet=off -timeout 20m

test-go: $(VENV)/.installed
	$(GO_TEST) $$(go list ./... | grep -E '^$(MODULE)/($(SEQUENTIAL))(/|$$)')
	$(GO_TEST) -race $$(go list ./... | grep -vE -e '^$(MODULE)/($(SEQUENTIAL))(/|$$)' $(MANY_RUNS:%=-e /%) $(MANY_CLUSTERS:%=-e /%))

# Tests that need root, several GiB of memory, or minutes.
test-slow: $(TOOLS)/prometheus/.installed $(VENV)/.installed
	$(GO_TEST) $(MANY_RUNS:%=./%)
	$(GO_TEST) -race $(MANY_CLUSTERS:%=./%)
	$(GO_TEST) -tags slow -run '^TestSlow' ./internal/test/simulation ./internal/test/e2e/...

FAULTS ?= 200
SEED   ?= 1

chaos:
	go test -tags slow -run '^TestSlowChaos$$' -count 1 -timeout 1h -v ./internal/test/e2e/faults -faults $(FAULTS) -seed $(SEED)

lint: lint-go

# A cache shared with another checkout would answer with that one's paths, which no exclusion matches.
lint-go: $(TOOLS)/bin/golangci-lint
	$(ROOMY) GOLANGCI_LINT_CACHE=$(TOOLS)/lint-cache $(TOOLS)/bin/golangci-lint run --build-tags slow ./...

generate: generate-go generate-api

generate-go: $(TOOLS)/protoc/.installed $(TOOLS)/bin/protoc-gen-go $(TOOLS)/bin/protoc-gen-go-grpc $(TOOLS)/bin/protoc-gen-go-vtproto
	$(PROTOC) --go_out=. --go_opt=module=$(MODULE) --go-grpc_out=. --go-grpc_opt=module=$(MODULE) proto/callboard/v1/*.proto
	$(PROTOC) --go-vtproto_out=. --go-vtproto_opt=module=$(MODULE),features=marshal+unmarshal+size proto/callboard/v1/actor.proto proto/callboard/v1/worker.proto
	@# The generator names a variable wire, which would hide the package.
	perl -pi -e 's/\bwire(?= uint64| \|=| >>| &|\))/tag/g' internal/base/wire/rpc/worker_vtproto.pb.go
	go generate ./...

generate-api: build generate-go
	go run ./internal/tools/apilist >api.txt.new
	mv api.txt.new api.txt

check-generated: generate
	go mod tidy -diff
	@test -z "$$(git status --porcelain)" || { git status --short; echo "generated files are out of date: run make generate and commit them"; exit 1; }

$(VENV)/.installed: python/requirements-dev.txt
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --disable-pip-version-check -r $<
	touch $@

# This protoc is old on purpose: the Python that newer ones write refuses older protobuf runtimes.
$(TOOLS)/protoc/.installed:
	python3 -m venv $(TOOLS)/protoc
	$(TOOLS)/protoc/bin/pip install --quiet --disable-pip-version-check grpcio-tools==1.62.3 'setuptools<80'
	touch $@

# Debian's or Ubuntu's package is only unpacked, since installing it would start a service.
$(TOOLS)/prometheus/.installed:
	mkdir -p $(@D)
	cd $(@D) && apt-get download -qq prometheus $$(apt-cache show promtool >/dev/null 2>&1 && echo promtool) && for deb in *.deb; do dpkg -x $$deb . && rm $$deb; done
	touch $@

$(TOOLS)/bin/protoc-gen-go:
	GOBIN=$(TOOLS)/bin go install google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12

$(TOOLS)/bin/protoc-gen-go-vtproto:
	GOBIN=$(TOOLS)/bin go install github.com/planetscale/vtprotobuf/cmd/protoc-gen-go-vtproto@v0.6.0

$(TOOLS)/bin/protoc-gen-go-grpc:
	GOBIN=$(TOOLS)/bin go install google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.5.1

# Building it takes minutes, so this is a version that conda-forge has.
GOLANGCI := 2.12.2

$(TOOLS)/bin/golangci-lint:
	if command -v micromamba >/dev/null; then \
		micromamba create --yes --quiet --prefix $(TOOLS)/golangci --channel conda-forge golangci-lint=$(GOLANGCI) && \
		mkdir -p $(TOOLS)/bin && ln -sf $(TOOLS)/golangci/bin/golangci-lint $@; \
	else \
		GOBIN=$(TOOLS)/bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$(GOLANGCI); \
	fi

include python/python.mk
include python/tests/engines/engines.mk
include bench/bench.mk
include deploy/dist.mk
