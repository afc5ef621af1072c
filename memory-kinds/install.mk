# MPI_Alloc_mem's `bind_memory`. It is a library of its own so that no program loads hwloc unless it uses that key.
KINDS := $(shell pkg-config --atleast-version=2.8 hwloc && pkg-config --exists libudev && echo weft-memory-kinds)
CRATES += $(KINDS)
INSTALL_STEPS += install-memory-kinds

install-memory-kinds:
	$(if $(KINDS),install -D "$(OUT)/libweft_memory_kinds.so" "$(DEST)/lib/weft/memory-kinds.so",@echo "MPI_Alloc_mem's bind_memory is left out: install libhwloc-dev (2.8 or later) and libudev-dev for it.")
