# User-Mode Linux and an NFS server for it. They are only unpacked: installing them would start services on this machine.
NFS_TOOLS := $(BUILD)/cluster-tools/nfs
NFS_PACKAGES := user-mode-linux nfs-kernel-server nfs-common libnfsidmap1 libevent-core-2.1-7 libwrap0 libtirpc3 kmod libkmod2

$(NFS_TOOLS)/ready:
	@echo "Unpacking these packages into $(@D): $(NFS_PACKAGES)"
	mkdir -p "$(@D)"
	cd "$(@D)" && { apt-get download -qq $(NFS_PACKAGES) || { apt-get update -qq && apt-get download -qq $(NFS_PACKAGES); }; }
	cd "$(@D)" && for package in *.deb; do dpkg -x "$$package" . && rm "$$package" || exit; done
	touch "$@"

test-cluster: $(NFS_TOOLS)/ready
