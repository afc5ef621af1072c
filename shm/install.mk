CRATES += weft-shm
FEATURES += weft-shm/plugin
INSTALL_STEPS += install-shm

install-shm:
	install -D -t "$(DEST)/lib/weft" "$(OUT)/libweft_shm.so"
