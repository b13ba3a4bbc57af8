PYTHON ?= python3.15
BIN := $(CURDIR)/.venv/bin
READY := .venv/ready
HISTORIES ?= 2000
FIRST_SEED ?= 0

.PHONY: demo test unit lint bench compare campaign histories faults fixtures image-test docs pins

demo: $(READY)  ## Run the example projects
	cd pipelines && $(BIN)/streamdag run all
	cd pipelines/regional-summary && $(BIN)/python summarise.py

test: $(READY)  ## Run the tests
	$(BIN)/python -m compileall -q streamdag processors  # once, whatever PYTHONDONTWRITEBYTECODE says
	$(BIN)/python -m pytest -n auto

unit: $(READY)  ## Run the unit tests
	$(BIN)/python -m compileall -q streamdag processors
	$(BIN)/python -m pytest -n auto tests/unit

lint: $(READY)  ## Check style, types and the layering of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)  ## Time the workloads beside their peers; ARGS="--scale 10 clean" picks
	$(BIN)/python benchmarks/bench.py $(ARGS)

compare: $(READY)  ## Run the same pipelines on dpp, and compare the files; ARGS="join" picks
	$(BIN)/python benchmarks/compare/compare.py $(ARGS)

docs: $(READY)  ## Write docs/processors.md and the JSON Schema from the code
	$(BIN)/python docs/reference.py

campaign: histories  ## The histories, the tests of random edits, failures and kills, and the fuzzers, at length
	STREAMDAG_TEST_SEEDS=8 STREAMDAG_TEST_ROUNDS=25 $(BIN)/python -m pytest -n auto tests/integration/planner/test_random_histories.py tests/integration/destinations/test_write_modes.py
	STREAMDAG_TEST_SEEDS=8 $(BIN)/python -m pytest -n auto tests/integration/destinations/test_typed_copies.py
	STREAMDAG_TEST_FUZZ=100 $(BIN)/python -m pytest -n auto tests/fuzz

histories: $(READY)  ## Compare random histories with a full run; HISTORIES=1 FIRST_SEED=7 SHRINK=1 shrinks one
	$(BIN)/python -m compileall -q streamdag processors
	STREAMDAG_TEST_HISTORIES=$(HISTORIES) STREAMDAG_TEST_FIRST_SEED=$(FIRST_SEED) STREAMDAG_TEST_SHRINK=$(SHRINK) $(BIN)/python -m pytest -n auto --tb=short tests/stateful

faults: $(READY)  ## Over 1,000 runs with a kill, a full disk or a lost server; ARGS="--seed 2" varies them
	$(BIN)/python -m compileall -q streamdag processors
	cd tests && $(BIN)/python -m faults.campaign $(ARGS)

fixtures: $(READY)  ## Freeze the stored formats that COMMIT writes, for the upgrade tests
	cd tests && $(BIN)/python -m upgrade.freeze $(COMMIT)

image-test: $(READY)  ## Build the image, and try it; it needs root, buildah, debootstrap and micromamba
	$(BIN)/python -m pytest -p no:xdist docker/test_image.py

pins:  ## Pin the newest development versions in requirements-dev.txt
	rm -rf .venv && $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[all,dev]'
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip > requirements-dev.txt

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable '.[all,dev]'
	touch $@
