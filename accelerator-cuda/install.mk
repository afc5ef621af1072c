# It needs neither a toolkit nor a GPU to build. `make install ACCELERATORS=` leaves it out.
ACCELERATORS ?= cuda
CRATES += $(ACCELERATORS:%=weft-%)
INSTALL_STEPS += $(ACCELERATORS:%=install-%)

install-cuda:
	install -D -t "$(DEST)/lib/weft/accelerators" "$(OUT)/libweft_cuda.so"
