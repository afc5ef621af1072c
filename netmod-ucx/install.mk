PACKAGES += libucx-dev libclang-dev
INSTALL_STEPS += install-ucx

ifeq ($(shell pkg-config --atleast-version=1.13 ucx && echo found),found)
CRATES += weft-ucx
install-ucx:
	install -D -t "$(DEST)/lib/weft" "$(OUT)/libweft_ucx.so"
else
install-ucx:
	@echo "The ucx netmod is left out: it needs the headers of UCX 1.13 or later. Install libucx-dev and libclang-dev."
endif
