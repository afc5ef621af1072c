# make demo                  build Weft and run a solver on 4 ranks
# make install PREFIX=DIR    write a tree that may be moved afterwards (PROFILE=dev builds faster and runs slower)
# make test                  every test that needs no root
# make test-cluster          several hosts in network namespaces, Slurm, Hydra, prterun and the .deb; needs root
# make test-gpu              device buffers, CuPy and a benchmark, on a real GPU; fails without one
# make test-fabrics          the netmods on an emulated RDMA card and on psm3; needs micromamba
# make lint                  formatting and warnings, in every language
# make fuzz                  random input for the parsers, FUZZ_CASES times each
# make soak                  a mixed run of SOAK_SECONDS, whose memory must stay flat
# make dist                  a tarball and a .deb, in target/dist
# make wheel                 weft-mpi for pip, in target/dist; needs micromamba

PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= target
FUZZ_CASES ?= 50000
SOAK_SECONDS ?= 600

BUILD := $(abspath $(CARGO_TARGET_DIR))
OUT := $(BUILD)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
# The shell leaves the tilde of PREFIX=~/weft alone.
DEST := $(DESTDIR)$(if $(filter ~/%,$(firstword $(PREFIX))),$(subst ~/,$(HOME)/,$(PREFIX)),$(PREFIX))
STAGE := $(BUILD)/stage
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

# Each part's install.mk adds to these lists. Its install steps run after the build, and copy from OUT to DEST.
CRATES :=
FEATURES :=
INSTALL_STEPS :=
# Debian's packages: for a build, for the tests, and for the tests on a cluster.
PACKAGES := gcc libc6-dev pkg-config
TEST_PACKAGES := cmake g++ gdb python3 valgrind
CLUSTER_PACKAGES := dpkg-dev iproute2 openssh-client slurmctld slurmd slurm-client munge libpmix-dev

.DEFAULT_GOAL := build
-include $(wildcard */install.mk */*/install.mk)

.PHONY: build install $(INSTALL_STEPS) demo stage test test-cluster lint fuzz soak dist clean packages test-packages

build:
	$(CARGO) build --profile $(PROFILE) $(addprefix -p ,$(CRATES)) --features "$(FEATURES)"

install: $(INSTALL_STEPS)
	@echo "Weft is installed in $(DEST)"

$(INSTALL_STEPS): build

packages:
	@packaging/need $(PACKAGES)

test-packages:
	@packaging/need $(PACKAGES) $(TEST_PACKAGES)

# The tree that the demo and the tests run on.
stage:
	rm -rf "$(STAGE)"
	$(MAKE) install PREFIX="$(STAGE)" DESTDIR=

demo: packages
	$(MAKE) stage
	"$(STAGE)/bin/mpicc" -O2 -o "$(BUILD)/jacobi" examples/jacobi.c -lm
	WEFT_LOG=info "$(STAGE)/bin/mpiexec" -n 4 "$(BUILD)/jacobi"

test: test-packages
	$(MAKE) stage
	E2E_PREFIX="$(STAGE)" $(CARGO) test --workspace --no-fail-fast

test-cluster:
	@packaging/need $(PACKAGES) $(CLUSTER_PACKAGES)
	$(MAKE) stage
	E2E_PREFIX="$(STAGE)" E2E_TOOLS="$(CLUSTER_TOOLS)" $(CARGO) test -p weft-e2e -- --ignored cluster:: packages::

PYTHON_SOURCES = $(shell git grep -l -E '^.!/usr/bin/env python3' ; git ls-files '*.py')
$(BUILD)/python/bin/mypy:
	@packaging/need python3-venv
	python3 -m venv "$(BUILD)/python"
	"$(BUILD)/python/bin/pip" install --quiet ruff==0.14.0 mypy==1.18.2

lint: test-packages $(BUILD)/python/bin/mypy
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --features "$(FEATURES)" -- -D warnings
	"$(BUILD)/python/bin/ruff" check --line-length 120 $(sort $(PYTHON_SOURCES))
	"$(BUILD)/python/bin/mypy" --scripts-are-modules --ignore-missing-imports $(sort $(PYTHON_SOURCES))

fuzz: test-packages
	PROPTEST_CASES=$(FUZZ_CASES) $(CARGO) test --workspace --lib fuzz_

soak: packages
	$(MAKE) stage
	"$(STAGE)/bin/mpicc" -O2 -Wall -Wextra -Werror -Itests/checks -o "$(BUILD)/soak" tests/e2e/programs/soak.c
	"$(STAGE)/bin/mpiexec" -n 4 "$(BUILD)/soak" $(SOAK_SECONDS)

dist:
	@packaging/need $(PACKAGES) dpkg-dev
	rm -rf "$(BUILD)/dist"
	$(MAKE) install PREFIX="$(BUILD)/dist/weft-$(VERSION)" DESTDIR=
	packaging/dist "$(BUILD)/dist/weft-$(VERSION)" $(VERSION)

clean:
	$(CARGO) clean
