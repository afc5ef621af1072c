# The guest's kernel and its first program. They are only unpacked: installing them would change how this machine boots.
GUEST_KERNEL := $(BUILD)/guest-kernel
GUEST_PACKAGES := qemu-system-x86 kmod cpio iproute2 ibverbs-providers
# Which parts of tests/fabrics/run to run; the default is all.
FABRIC_PARTS ?=

.PHONY: guest-packages test-verbs test-fabrics
guest-packages:
	@packaging/need $(PACKAGES) $(GUEST_PACKAGES)

$(GUEST_KERNEL)/ready: | guest-packages
	@echo "Unpacking Debian's kernel and busybox into $(@D)"
	rm -rf "$(@D)" && mkdir -p "$(@D)"
	cd "$(@D)" && download() { \
	    apt-get download -qq busybox-static $$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $$2 }'); \
	} && { download && test -e linux-image-*.deb || { apt-get update -qq && download; }; }
	cd "$(@D)" && for package in *.deb; do dpkg -x "$$package" . && rm "$$package" || exit; done
	PATH="$$PATH:/usr/sbin" depmod -b "$(@D)" "$$(ls "$(@D)/lib/modules")"
	touch "$@"

test-verbs: guest-packages $(GUEST_KERNEL)/ready $(NEWER)/ready
	$(MAKE) stage
	tests/fabrics/run "$(GUEST_KERNEL)" "$(STAGE)" "$(NEWER)" $(FABRIC_PARTS)

test-fabrics: test-verbs test-psm3
