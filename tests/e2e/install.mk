# Debian's builds of these would replace the system's mpicc, or start a login service, so they come from conda-forge.
CLUSTER_TOOLS := $(BUILD)/cluster-tools

$(CLUSTER_TOOLS)/ready:
	@command -v micromamba >/dev/null || { echo "make test-cluster needs micromamba on the PATH" >&2; exit 1; }
	@echo "Installing Hydra, prterun and sshd from conda-forge into $(@D)"
	micromamba create -q -y -p "$(@D)/hydra" -c conda-forge mpich=5.0.2
	micromamba create -q -y -p "$(@D)/prrte" -c conda-forge openmpi=5 openssh
	touch "$@"

test-cluster: $(CLUSTER_TOOLS)/ready

# The plugins as they are built here, on conda-forge's libfabric and UCX. Only those and what they need are put in front
# of the system's libraries.
NEWER := $(BUILD)/newer-transports

$(NEWER)/ready:
	micromamba create -q -y -p "$(@D)/all" -c conda-forge 'libfabric>=2' 'ucx>=1.19'
	cd "$(@D)" && ln -sf all/lib/libfabric.so* all/lib/libuc?.so* all/lib/ucx all/lib/lib{ibverbs,rdmacm,efa,nl}*.so* .
	touch "$@"

.PHONY: test-newer-transports
$(NEWER)/ready: SHELL := bash
test-newer-transports: $(NEWER)/ready test-packages
	$(MAKE) stage
	LD_LIBRARY_PATH="$(NEWER)" E2E_PREFIX="$(STAGE)" E2E_TRANSPORTS=ofi-tcp,ucx $(CARGO) test -p weft-e2e
