# Debian's builds of these would replace the system's mpicc, or start a login service, so they come from conda-forge.
CLUSTER_TOOLS := $(BUILD)/cluster-tools

$(CLUSTER_TOOLS)/ready:
	@command -v micromamba >/dev/null || { echo "make test-cluster needs micromamba on the PATH" >&2; exit 1; }
	@echo "Installing Hydra, prterun and sshd from conda-forge into $(@D)"
	micromamba create -q -y -p "$(@D)/hydra" -c conda-forge mpich=5.0.2
	micromamba create -q -y -p "$(@D)/prrte" -c conda-forge openmpi=5 openssh
	touch "$@"

test-cluster: $(CLUSTER_TOOLS)/ready
