NETMODS ?= ofi ucx
PACKAGES += libfabric-dev libclang-dev
INSTALL_STEPS += $(addprefix install-,$(filter ofi,$(NETMODS)))

ifeq ($(shell pkg-config --atleast-version=1.17 libfabric && echo found),found)
CRATES += $(addprefix weft-,$(filter ofi,$(NETMODS)))
install-ofi:
	install -D -t "$(DEST)/lib/weft" "$(OUT)/libweft_ofi.so"
else
install-ofi:
	@echo "The ofi netmod is left out: it needs the headers of libfabric 1.17 or later. Install libfabric-dev and libclang-dev."
endif

# Intel MPI's runtime brings a real psm3.
PSM3 := $(BUILD)/psm3

$(PSM3)/ready:
	micromamba create -q -y -p "$(@D)" -c conda-forge impi_rt
	touch "$@"

.PHONY: test-psm3
test-psm3: $(PSM3)/ready
	@packaging/need $(PACKAGES) iproute2 python3
	$(MAKE) stage
	netmod-ofi/tests/psm3 "$(STAGE)" "$(PSM3)/lib"
