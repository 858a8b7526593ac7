# Needs only Linux, Python 3.11 or newer, git and make. The rest is fetched on first use.
PYTHON ?= python3
VENV ?= .venv
WORKERS ?= 3
BIN := $(VENV)/bin

# Tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

# The ends of the ranges that the README claims, and the tests that are run there.
OLDEST_KUBERNETES ?= 1.25.3
NEWEST_PYTHON ?= 3.15.1
SMOKE_TESTS ?= tests/sandbox/test_version.py tests/apply/test_story.py \
	tests/deploy/test_permissions.py tests/deploy/test_chart_installed.py

.PHONY: help demo sandbox docs lint tools test browser-test bench soak fuzz image-test smoke smoke-kubernetes smoke-python

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' Makefile | while IFS=: read -r name text; do \
		printf '  make %-17s %s\n' "$$name" "$$text"; done

demo: $(VENV)/.sandbox ## Play the example story on two real API servers
	@$(BIN)/python -m sandbox.demo

sandbox: $(VENV)/.sandbox ## Keep those servers running, with commands to try
	@$(BIN)/python -m sandbox

docs: $(VENV)/.dev ## Regenerate the schemas and the manual's lists of commands and fields
	$(BIN)/python -m reconciler.config.schema > config/schema.json
	$(BIN)/python -m sandbox.chart
	$(BIN)/python -m sandbox.manual

lint: $(VENV)/.dev ## Check style, types and import order
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

tools: $(VENV)/.dev
	$(BIN)/python -m sandbox.tools

test: $(VENV)/.dev ## Lint, then run all tests that need no browser (ARGS go to pytest)
	@$(MAKE) --no-print-directory --jobs 2 lint tools
	$(BIN)/pytest -n $(WORKERS) --dist worksteal -m 'not browser' $(ARGS)

browser-test: $(VENV)/.dev ## Test the fleet page in Chromium, which must be on PATH
	$(BIN)/pytest -m browser $(ARGS)

bench: $(VENV)/.dev ## Measure speed and memory beside sops and kubectl (takes ARGS)
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/.dev ## Run the daemon for a long time under faults (takes ARGS)
	$(BIN)/python -m benchmarks.soak $(ARGS)

fuzz: $(VENV)/.fuzz ## Fuzz the parsers (takes ARGS)
	$(BIN)/python -m fuzz $(ARGS)

image-test: $(VENV)/.dev ## Build the image and run it (needs root, buildah and debootstrap)
	$(BIN)/pytest --timeout 1800 --verbose tests/deploy/in_the_image.py $(ARGS)

smoke-kubernetes: export SECRET_RECONCILER_KUBERNETES = $(OLDEST_KUBERNETES)
smoke-kubernetes: smoke ## Run the main jobs against the oldest Kubernetes that is supported

smoke-python: $(VENV)/.sandbox ## Run the main jobs on the newest Python that is supported
	tools=$$($(BIN)/python -m sandbox.tools --python $(NEWEST_PYTHON)) && \
		$(MAKE) smoke PYTHON="$$tools/python3" VENV=.venv-$(NEWEST_PYTHON)

smoke: tools
	$(BIN)/pytest $(SMOKE_TESTS) $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'Python 3.11 or newer is needed. Name one: make PYTHON=python3.11' >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

# One stamp for each set of requirements: .sandbox, .dev and .fuzz.
$(VENV)/.%: requirements-%.txt $(wildcard requirements*.txt) pyproject.toml | $(BIN)/pip
	@echo 'Installing $< into $(VENV)...'
	@$(BIN)/pip install --quiet --no-compile --disable-pip-version-check --requirement $< --editable .
	@touch $@
