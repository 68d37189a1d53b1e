# Each target sets up what it needs in .venv. Choose an interpreter with PYTHON=...
IS_NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$p -c '$(IS_NEW_ENOUGH)' 2>/dev/null && echo $$p && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
REQUIREMENTS := $(wildcard requirements/*.txt)

INSTALL := $(BIN)/python scripts/uv-install --quiet
# A file's tests share a process, and so their browser or cluster. The cores are all in use, so
# further threads would only wait for each other.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses logical --maxprocesses 16 --dist loadfile

.PHONY: demo check test test-all bytecode programs lint docs crash faults bench

demo: $(VENV)/.demo
	@$(BIN)/forktune demo

# tests/helpers/tiers.py says which tests are in which tier.
check: lint bytecode
	$(PYTEST) --quiet --tier=quick --ignore=src/forktune/integrations

test: lint docs bytecode
	$(PYTEST) --tier=quick --tier=standard

test-all: test programs
	$(PYTEST) --tier=extended tests

# The tests start Python hundreds of times. Under PYTHONDONTWRITEBYTECODE, each would compile anew.
bytecode: $(VENV)/.dev
	@$(BIN)/python -m compileall -q src tests/helpers

# What the tests need beyond Python. Each script does nothing if its program is there.
programs:
	@for script in $(wildcard scripts/install-*); do $$script || exit 1; done

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# The manual, in build/manual. A broken link or an unlisted page fails it.
docs: $(VENV)/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# The long form of the kill -9 test.
crash: $(VENV)/.dev
	FORKTUNE_TEST_KILLS=50 $(BIN)/pytest -s tests/campaigns/test_kill_campaign.py

# The long form of the fault campaign.
faults: $(VENV)/.dev programs
	$(BIN)/python tests/helpers/fault_campaign.py sqlite 600
	$(BIN)/python tests/helpers/fault_campaign.py postgres 640
	$(BIN)/python tests/helpers/fault_campaign.py dask 140
	$(BIN)/python tests/helpers/cluster_campaign.py 1 48 1
	$(BIN)/python tests/helpers/cluster_campaign.py 2 36 1
	$(BIN)/python tests/helpers/user_faults.py 3000

# Those that need no outside data.
BENCHMARKS := storage_cost report_cost large_study throughput fork_latency scripted_cost \
	scheduler_cost sampler_cost report_page checkpoint_disk populations black_box constraints advice \
	live_boosting search_cv torch_forks sizes_cost sizes_transformer rehearsal \
	best_score_cost steering_cost demo_seeds hydra_cost auto_cost fork_cost sharded_pause doubling

bench: $(VENV)/.dev programs
	@for name in $(BENCHMARKS); do \
		echo "== $$name"; OMP_NUM_THREADS=1 $(BIN)/python benchmarks/$$name.py || exit 1; done

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "forktune needs Python 3.11 or later: make PYTHON=..."; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.uv: requirements/installer.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement $<
	@touch $@

$(VENV)/.demo: pyproject.toml $(VENV)/.uv
	$(INSTALL) --compile-bytecode --editable '.[demo]'
	@touch $@

$(VENV)/.dev: $(REQUIREMENTS) $(VENV)/.demo
	$(INSTALL) --compile-bytecode $(addprefix --requirement ,$(REQUIREMENTS))
	@touch $@
