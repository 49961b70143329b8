PYTHON ?= python3
# More than the cores, since many tests wait for a clock or a service.
WORKERS ?= 5
VENV := .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet

.PHONY: demo test quick lint bench soak vm gnu-examples docs deb wheel lock clean

demo: $(VENV)/.spoold
	@PATH="$(CURDIR)/$(BIN):$$PATH" examples/demo.sh

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal

quick: $(VENV)/.dev
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal -m "not rig and not slow" $(ONLY)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	git grep -lzE '^#!.*\b(ba)?sh$$|^# shellcheck ' -- ':!*.py' ':!*.md' ':!packaging/man/' | xargs -0 shellcheck

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ONLY)

soak: $(VENV)/.dev
	$(BIN)/python -m tests.soak
	$(BIN)/python -m tests.accounting

# The package in an emulated machine. ARCH=amd64 or arm64, and DEB=FILE, change what is tested.
# With CI set, a missing tool is a failure and no skip.
vm: $(VENV)/.dev
	CI=true $(BIN)/pytest --verbose tests/vm/checks.py

# GNU parallel's own examples, with both tools.
gnu-examples: $(VENV)/.dev
	$(BIN)/python -m tests.gnu_examples

# The manual pages and the reference pages, which are made from the source.
docs: $(VENV)/.dev
	$(BIN)/python packaging/manual

deb:
	packaging/build-deb dist

wheel: $(VENV)/.dev
	$(BIN)/python -m build --wheel --no-isolation

lock:
	rm -rf build/lock && $(PYTHON) -m venv build/lock
	build/lock/bin/pip install --quiet --editable '.[dev]'
	sed -i '2,$$d' requirements.lock
	build/lock/bin/pip freeze --exclude-editable >> requirements.lock

clean:
	rm -rf $(VENV) build dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "spoold needs Python 3.11")'
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/.spoold: pyproject.toml requirements.lock | $(BIN)/python
	$(PIP) install --constraint requirements.lock --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml requirements.lock | $(BIN)/python
	$(PIP) install --constraint requirements.lock --editable '.[dev]'
	@touch $@ $(VENV)/.spoold
