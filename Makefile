VERSION ?= 0.1.0
GOARCH  ?= amd64

BUILD := CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)'
TOOL  := go tool -modfile=.ci/tools.mod
DEB   := dist/bootseed_$(VERSION)_$(GOARCH).deb

.PHONY: help build demo test lint deb e2e interop campaign fuzz bench clean

help: ## List the targets
	@sed -n 's/^\([a-z0-9]*\):.*## /\1\t/p' Makefile | expand -t 10

build: ## Build bin/bootseed
	$(BUILD) -o bin/bootseed ./cmd/bootseed

demo: build ## Run the whole path against built-in fakes (ARGS="--stay FILE")
	bin/bootseed demo $(ARGS)

test: ## Run the Go tests; needs no root (TESTFLAGS=-race)
	go test -parallel 8 $(TESTFLAGS) ./...

lint: ## Check formatting, types and scripts; needs shellcheck
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go build ./...
	go vet -tags e2e,interop,campaign ./...
	$(TOOL) staticcheck -tags e2e,interop,campaign ./...
	shellcheck .ci/run packaging/*.sh tests/*/*.sh

deb: ## Build dist/bootseed_VERSION_GOARCH.deb
	GOOS=linux GOARCH=$(GOARCH) $(BUILD) -o bin/linux-$(GOARCH)/bootseed ./cmd/bootseed
	mkdir -p dist
	nfpm=$$(GOARCH= $(TOOL) -n nfpm) && \
		VERSION=$(VERSION) GOARCH=$(GOARCH) $$nfpm package --config packaging/nfpm.yaml --packager deb --target $(DEB)

e2e: deb ## Boot real systemd and cloud-init with the package; needs root
	BOOTSEED_DEB=$(CURDIR)/$(DEB) go test -tags e2e -count=1 -timeout 40m $(TESTFLAGS) ./tests/e2e

interop: ## Test against moto, amazon-ec2-metadata-mock and promtool; needs micromamba
	tools=$$(tests/interop/install-tools.sh) && \
		PATH="$$tools:$$PATH" go test -tags interop -count=1 $(TESTFLAGS) ./tests/interop

RUNS ?= 1000
SEED ?= 1
campaign: ## Run the seeded fault campaign (RUNS=1000 SEED=1); needs root
	go test -tags campaign -count=1 -timeout 60m -v $(TESTFLAGS) ./tests/campaign -runs $(RUNS) -seed $(SEED)

FUZZTIME ?= 3m
fuzz: ## Fuzz the stub, MIME and pointer parsers (FUZZTIME=3m each)
	for target in FuzzStub FuzzMIME FuzzPointer; do \
		go test -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 5s ./datasource/userdata || exit; done

bench: ## Time a first boot's path against the fakes
	go test -run '^$$' -bench . ./datasource/daemon

clean: ## Remove what was built
	rm -rf bin dist
