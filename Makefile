VERSION ?= 0.1.0
GOARCH  ?= amd64
export VERSION

TOOL  := go tool -modfile=.ci/tools.mod
TAGS  := e2e,vm,bench,interop,campaign,packages
# The slower suites run programs that this script installs into a cache.
SUITE := tools=$$(tests/install-tools.sh) && PATH="$$tools:$$PATH" BOOTSEED_DEB=$(CURDIR)/dist/bootseed_$(VERSION)_$(GOARCH).deb
TEST  := go test -count=1 -timeout 90m $(TESTFLAGS)

.PHONY: help build demo test lint deb packages test-packages e2e e2e-all e2e-vm interop campaign fuzz capa bench clean

help: ## List the targets
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 15

build: ## Build bin/bootseed
	CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o bin/bootseed ./cmd/bootseed

demo: build ## Run the whole path against built-in fakes (ARGS="--stay FILE")
	bin/bootseed demo $(ARGS)

test: ## Run the Go tests; needs no root (TESTFLAGS=-race)
	go test -parallel 8 $(TESTFLAGS) ./...

lint: ## Check formatting, types, scripts, the role and the man page
	@unformatted=$$(gofmt -l .); test -z "$$unformatted" || { echo "run gofmt -w on: $$unformatted"; exit 1; }
	go build ./...
	GOOS=darwin GOARCH=arm64 go vet ./cmd/bootseed
	go vet -tags $(TAGS) ./...
	$(TOOL) staticcheck -tags $(TAGS) ./...
	shellcheck .ci/run packaging/*.sh tests/*.sh tests/*/*.sh
	cd image-builder && LC_ALL=C.UTF-8 ansible-lint --offline --strict --profile production roles/bootseed
	mandoc -T lint -W warning packaging/bootseed.8

deb: ## Build dist/bootseed_VERSION_GOARCH.deb
	packaging/build.sh $(GOARCH) deb

packages: ## Build the deb, rpm and tarball for amd64 and arm64, and SHA256SUMS
	for arch in amd64 arm64; do packaging/build.sh $$arch deb rpm tar || exit; done
	cd dist && LC_ALL=C sha256sum $$(LC_ALL=C ls bootseed?$(VERSION)[-_]*) >SHA256SUMS

test-packages: ## Build the packages twice, and install, upgrade and remove each; needs root
	$(TEST) -tags packages ./tests/packages

e2e: deb ## Boot cloud-init 22.4.2 and 25.1.4 in containers; needs root
	$(SUITE) $(TEST) -tags e2e ./tests/e2e

e2e-all: packages ## The same on 20.4.1 and 26.2 as well, and the rpm and goss
	$(SUITE) BOOTSEED_GUESTS=all $(TEST) -tags e2e ./tests/e2e

e2e-vm: deb ## Boot in QEMU, with a serial port, power cuts and NIC hotplug; needs root
	$(SUITE) $(TEST) -tags e2e,vm -run '^TestVM' ./tests/e2e

interop: ## Test against moto, amazon-ec2-metadata-mock and promtool
	$(SUITE) $(TEST) -tags interop ./tests/interop

RUNS ?= 1000
SEED ?= 1
campaign: ## Run the seeded fault campaign (RUNS=1000 SEED=1); needs root
	$(TEST) -v -tags campaign ./tests/campaign -runs $(RUNS) -seed $(SEED)

FUZZTIME ?= 3m
FUZZ := go test -run '^$$' -fuzztime $(FUZZTIME) -fuzzminimizetime 5s -fuzz
fuzz: ## Fuzz the stub, MIME and pointer parsers, and check (FUZZTIME=3m each)
	for target in FuzzStub FuzzMIME FuzzPointer; do $(FUZZ) $$target ./datasource/userdata || exit; done
	$(FUZZ) FuzzCheck ./cmd/bootseed/internal/check

bin/capa: tests/capa/main.go tests/capa/go.mod
	cd tests/capa && go build -o ../../bin/capa .

capa: bin/capa ## Lint the CAPA module, and check the parser against CAPA's real stub; slow to build
	staticcheck=$$($(TOOL) -n staticcheck) && cd tests/capa && go vet . && $$staticcheck .
	BOOTSEED_CAPA=$(CURDIR)/bin/capa $(TEST) -v -tags bench -run RealStub ./tests/bench

ROUNDS ?= 15
bench: deb bin/capa ## Measure boots, the daemon and a fleet (ROUNDS=15); needs root
	BOOTSEED_CAPA=$(CURDIR)/bin/capa BOOTSEED_ROUNDS=$(ROUNDS) $(TEST) -v -tags bench ./tests/bench
	$(SUITE) BOOTSEED_CAPA=$(CURDIR)/bin/capa BOOTSEED_ROUNDS=$(ROUNDS) BOOTSEED_CHART=$(CURDIR)/bin/boots.svg \
		$(TEST) -v -tags e2e,bench -run '^TestBench' ./tests/e2e

clean: ## Remove what was built
	rm -rf bin dist
