# Downloads and build output go to the cache, so the checkout stays clean.
cache := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/weir
export CARGO_TARGET_DIR ?= $(cache)/target
export PYTHONPYCACHEPREFIX ?= $(cache)/pycache

.DEFAULT_GOAL := help
.PHONY: help demo playground test test-all lint bench bench-docs chaos chaos-pipeline chaos-topology \
  chaos-broken fuzz package release footprint

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-15s %s\n", $$1, $$2 }' Makefile

demo: ## Send orders through proxy.toml on a real broker, and show them before and after
	@scripts/demo

playground: ## The demo, left running until Ctrl-C
	@scripts/demo --keep-running

test: ## Run the Rust tests, and the main paths on real Kafka (options go in PYTEST_ARGS)
	@scripts/test smoke $(PYTEST_ARGS)

test-all: ## Run every test (SKIP_SMOKE=1 leaves out those of `make test`)
	@scripts/test $(if $(SKIP_SMOKE),rest,all) $(PYTEST_ARGS)

footprint: ## Measure the CPU and memory of the containers in deploy/kubernetes
	@scripts/require java maven python
	weir=$${WEIR_BIN:-$$(scripts/build --release)} && venv=$$(scripts/python-env) && \
	  WEIR_BIN="$$weir" PYTHONPATH=tests/e2e "$$venv/bin/python" tests/deploy/footprint.py

lint: ## Check the format and style of all the code
	@scripts/lint

bench: ## Measure weir beside its baselines (BENCH_ARGS=--help lists the suites and options)
	@scripts/require rust java maven python go haproxy
	weir=$${WEIR_BIN:-$$(scripts/build --release)} && venv=$$(scripts/python-env) && \
	  WEIR_BIN="$$weir" PYTHONPATH=tests/e2e:examples/polars "$$venv/bin/python" -m benches $(BENCH_ARGS)

bench-docs: ## Put the figures of the last `make bench`, or of the folder RESULTS, into the docs
	@scripts/require python
	venv=$$(scripts/python-env) && PYTHONPATH=tests/e2e "$$venv/bin/python" -m benches.publish $(RESULTS)

chaos: ## Run the two below
	@$(MAKE) --no-print-directory chaos-pipeline
	@$(MAKE) --no-print-directory chaos-topology

chaos-pipeline: ## Check the delivery guarantees under faults (options go in CHAOS_ARGS)
	@scripts/require rust java maven python go node
	weir=$$(scripts/build --release) && venv=$$(scripts/python-env) && cd tests/e2e && \
	  WEIR_BIN="$$weir" "$$venv/bin/python" -m chaos $(CHAOS_ARGS)

chaos-topology: ## Check a topology against DuckDB under faults (options go in TOPOLOGY_ARGS)
	@scripts/require java maven python
	weir=$${WEIR_BIN:-$$(scripts/build --release)} && venv=$$(scripts/python-env) && cd tests/e2e && \
	  WEIR_BIN="$$weir" "$$venv/bin/python" -m topology_chaos $(TOPOLOGY_ARGS)

chaos-broken: ## Show that the chaos checker fails a weir whose renumbering is broken on purpose
	@scripts/require rust java maven python go node
	weir=$$(scripts/build-broken) && venv=$$(scripts/python-env) && cd tests/e2e && \
	  WEIR_BIN="$$weir" "$$venv/bin/python" -m chaos --records 40000 --faults 20 --expect-violations

fuzz: ## Fuzz the parsers of frames, batches and each record format
	@scripts/require rust
	fuzz/run

package: ## Build a release archive in dist/
	@scripts/package

release: ## Build the archive, the image, the chart, a bill of materials and checksums in dist/
	@scripts/release
