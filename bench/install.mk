# make bench [SUITES="node sweep"] [ROUNDS=5] [DISTANCE=NS]: tables, and plots if both of those suites ran, in target/bench.
SUITES ?= node crowded threads patterns patterns-crowded patterns-ofi patterns-ucx loops loops-crowded imb programs \
	hybrid contention ofi ucx notified rust scale sweep files recovery cliffs
ROUNDS ?= 3
BENCH := $(BUILD)/bench

.PHONY: bench

$(BUILD)/plotting/ready:
	@packaging/need python3-venv
	python3 -m venv "$(@D)"
	"$(@D)/bin/pip" install --quiet matplotlib
	touch "$@"

bench: test-packages $(BUILD)/plotting/ready
	@command -v micromamba >/dev/null || { echo "make bench needs micromamba on the PATH, to install the peers" >&2; exit 1; }
	$(MAKE) stage PROFILE=release
	$(if $(filter rust,$(SUITES)),$(CARGO) build --release -p weft-mpi --example latency)
	mkdir -p "$(BENCH)"
	for suite in $(SUITES); do \
		echo "== $$suite"; \
		case $$suite in \
			files) ROUNDS=$(ROUNDS) bench/compare_io "$(STAGE)" ;; \
			imb | programs) bench/$$suite --weft "$(STAGE)" --rounds $(ROUNDS) ;; \
			recovery) bench/recovery "$(STAGE)" ;; \
			cliffs) bench/cliffs "$(STAGE)" ;; \
			*) bench/compare --weft "$(STAGE)" --rust "$(BUILD)/release/examples/latency" --suite $$suite \
				--rounds $(ROUNDS) $(DISTANCE:%=--distance %) --json "$(BENCH)/$$suite.json" ;; \
		esac > "$(BENCH)/$$suite.txt" && cat "$(BENCH)/$$suite.txt" || exit; \
	done
	$(if $(and $(filter node,$(SUITES)),$(filter sweep,$(SUITES))),\
		"$(BUILD)/plotting/bin/python" bench/plot "$(BENCH)/sweep.json" "$(BENCH)/node.json" "$(BENCH)")
