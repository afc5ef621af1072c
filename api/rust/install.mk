# make crates    the packages for crates.io, in target/crates, each built from the others alone. Needs Cargo 1.90.
PUBLISHED := weft-backend weft-shm weft-mpi-core weft-mpi-derive weft-mpi weft-conformance weft-mpi-cli

# In a folder that it has used before, Cargo would build against the packages of that earlier run.
.PHONY: crates
crates:
	rm -rf "$(BUILD)/crates" && mkdir -p "$(BUILD)/crates"
	fresh=$$(mktemp -d "$(BUILD)/crates/build.XXXXXX") && \
		CARGO_PROFILE_DEV_DEBUG=false $(CARGO) package --target-dir "$$fresh" $(addprefix -p ,$(PUBLISHED)) && \
		mv "$$fresh"/package/*.crate "$(BUILD)/crates" && rm -rf "$$fresh"
