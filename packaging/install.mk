# `make wheel`: weft-mpi for PyPI. It is a build of its own, against the files of glibc 2.28, and without hwloc.
WHEEL := $(BUILD)/wheel
SYSROOT := $(WHEEL)/glibc/$(shell uname -m)-conda-linux-gnu/sysroot

$(WHEEL)/tools/ready:
	@command -v micromamba >/dev/null || { echo "make wheel needs micromamba on the PATH, to fetch glibc 2.28" >&2; exit 1; }
	micromamba create -q -y -p "$(WHEEL)/glibc" -c conda-forge sysroot_linux-$(subst x86_64,64,$(shell uname -m))=2.28
	python3 -m venv "$(@D)"
	"$(@D)/bin/pip" install --quiet wheel==0.45.1 auditwheel==6.4.2
	touch "$@"

# The system's compiler on that glibc. Its own libgcc_s needs a later one, but each user's machine has a libgcc_s that fits.
$(WHEEL)/cc: $(WHEEL)/tools/ready
	printf '#!/bin/sh\nexec %s "$$@"\n' '$(CC) "--sysroot=$(SYSROOT)" "-B$(SYSROOT)/usr/lib64" "-L$(SYSROOT)/usr/lib64" \
		-idirafter /usr/include -Wl,--allow-shlib-undefined' > "$@"
	chmod +x "$@"

.PHONY: wheel
wheel: $(WHEEL)/cc
	@packaging/need $(PACKAGES) python3-venv
	rm -rf "$(WHEEL)/tree"
	CC="$<" CARGO_ENCODED_RUSTFLAGS="-Clinker=$<" $(MAKE) install PREFIX="$(WHEEL)/tree" DESTDIR= \
		CARGO_TARGET_DIR="$(WHEEL)/build" CC="$<" HWLOC= KINDS=
	PATH="$(WHEEL)/tools/bin:$$PATH" packaging/wheel "$(WHEEL)/tree" $(VERSION) "$(BUILD)/dist"
