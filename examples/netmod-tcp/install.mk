CRATES += weft-tcp
INSTALL_STEPS += install-tcp install-new-backend

# Outside the folder that WEFT_NETMOD=auto searches.
install-tcp:
	install -D -t "$(DEST)/lib/weft/examples" "$(OUT)/libweft_tcp.so"

# What the author of a backend needs: what `weft new-backend` copies, the C header and examples, and the docs.
NEW_BACKEND = $(DEST)/share/weft/new-backend
install-new-backend:
	rm -rf "$(NEW_BACKEND)" "$(NEW_BACKEND)-c"
	mkdir -p "$(NEW_BACKEND)/src" "$(NEW_BACKEND)/weft-backend" "$(NEW_BACKEND)-c"
	sed 's/c"tcp"/c"@NAME@"/; s/WEFT_X_TCP_/WEFT_X_@UPPER@_/' examples/netmod-tcp/src/lib.rs > "$(NEW_BACKEND)/src/lib.rs"
	cp examples/netmod-tcp/template/Cargo.toml.in "$(NEW_BACKEND)/Cargo.toml"
	echo /target > "$(NEW_BACKEND)/.gitignore"
	cp -R backends/src "$(NEW_BACKEND)/weft-backend"
	sed 's/@VERSION@/$(VERSION)/' examples/netmod-tcp/template/backend.toml.in > "$(NEW_BACKEND)/weft-backend/Cargo.toml"
	sed 's/unix_/netmod_/g; s/_unix\./_@NAME@./; s/ unix\.c/ @NAME@.c/; s/"unix"/"@NAME@"/' examples/netmod-unix/unix.c \
		> "$(NEW_BACKEND)-c/@NAME@.c"
	cp examples/netmod-unix/Makefile.in "$(NEW_BACKEND)-c/Makefile"
	echo '*.so' > "$(NEW_BACKEND)-c/.gitignore"
	install -D -m 644 -t "$(DEST)/include" backends/include/weft_backend.h backends/include/weft_accelerator.h
	install -D -m 644 -t "$(DEST)/share/weft/examples" examples/netmod-unix/unix.c examples/netmod-udp/udp.c
	install -D -m 644 -t "$(DEST)/share/doc/weft" docs/backend-contract.md docs/writing-a-netmod.md docs/writing-an-accelerator.md docs/gpu.md
