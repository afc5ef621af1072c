NETMODS ?= ofi ucx
PACKAGES += libucx-dev libclang-dev
INSTALL_STEPS += $(addprefix install-,$(filter ucx,$(NETMODS)))

ifeq ($(shell pkg-config --atleast-version=1.13 ucx && echo found),found)
CRATES += $(addprefix weft-,$(filter ucx,$(NETMODS)))
install-ucx:
	install -D -t "$(DEST)/lib/weft" "$(OUT)/libweft_ucx.so"
else
install-ucx:
	@echo "The ucx netmod is left out: it needs the headers of UCX 1.13 or later. Install libucx-dev and libclang-dev."
endif
