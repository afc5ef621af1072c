CRATES += weft-mpi-cli
PACKAGES += libhwloc-dev libudev-dev
INSTALL_STEPS += install-cli
HWLOC := $(shell pkg-config --exists hwloc libudev && echo weft-mpi-cli/hwloc)
FEATURES += weft-mpi-cli/plugins-only $(HWLOC)

install-cli:
	$(if $(HWLOC),,@echo "Binding to sockets, NUMA nodes and caches is left out: install libhwloc-dev and libudev-dev for it.")
	install -D -t "$(DEST)/bin" "$(OUT)/weft" "$(OUT)/mpiexec"
	ln -sf mpiexec "$(DEST)/bin/mpirun"
	for wrapper in mpicc mpicxx mpic++ mpifort mpif90 mpif77; do ln -sf weft "$(DEST)/bin/$$wrapper"; done
	"$(OUT)/weft" manuals "$(DEST)/share"
	mkdir -p "$(DEST)/lib/pkgconfig"
	sed 's/@VERSION@/$(VERSION)/' packaging/weft.pc > "$(DEST)/lib/pkgconfig/weft.pc"
	sed 's/^Libs: .*-l/&mpifort_abi -l/' "$(DEST)/lib/pkgconfig/weft.pc" > "$(DEST)/lib/pkgconfig/mpi-fort.pc"
	for name in mpi mpi-c mpi-cxx; do ln -sf weft.pc "$(DEST)/lib/pkgconfig/$$name.pc"; done
