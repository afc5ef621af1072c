# The wheel of CuPy that suits the machine's driver.
CUPY ?= cupy-cuda12x
CUPY_TOOLS := $(BUILD)/cupy

.PHONY: test-gpu

test-gpu: test-packages
	$(MAKE) stage
	@"$(STAGE)/bin/weft" conform cuda open/devices || { echo "make test-gpu needs an NVIDIA GPU, and its driver" >&2; exit 1; }
	E2E_PREFIX="$(STAGE)" E2E_GPU=real $(CARGO) test -p weft-e2e gpu::on_any_driver::
	"$(STAGE)/bin/mpicc" -O2 -Wall -Wextra -Werror -Itests/checks -o "$(BUILD)/device" bench/device.c
	"$(STAGE)/bin/mpiexec" --timeout 300 -n 2 "$(BUILD)/device"
	@packaging/need python3-venv
	python3 -m venv "$(CUPY_TOOLS)"
	"$(CUPY_TOOLS)/bin/pip" install --quiet 'mpi4py>=4.1' $(CUPY)
	"$(STAGE)/bin/mpiexec" --timeout 300 -n 2 "$(CUPY_TOOLS)/bin/python" -m mpi4py tests/gpu/with_cupy.py
