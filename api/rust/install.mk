# make crates    the packages for crates.io, in target/package, each built from the others alone. Needs Cargo 1.90.
PUBLISHED := weft-backend weft-shm weft-mpi-core weft-mpi-derive weft-mpi weft-conformance weft-mpi-cli

.PHONY: crates
crates:
	$(CARGO) package $(addprefix -p ,$(PUBLISHED))
