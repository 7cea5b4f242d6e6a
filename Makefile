PYTHON ?= python3
ZOO = sample_zoo
OUT = build/fixtures
CONFIG =
ARGS =
EXTRAS = transformers,serve
PEER =

RUN = .venv/bin/python -m
INSTALLED = .venv/installed-$(EXTRAS)
DEV = .venv/installed-dev
PYTEST = $(RUN) pytest -n 2 --dist loadfile

# Paths reach the shell as variables, so that spaces, quotes and dollar signs in them stay text.
unexport ZOO OUT CONFIG PEER
export FIXTUREGEN_ZOO := $(value ZOO)
export FIXTUREGEN_OUT := $(value OUT)
export FIXTUREGEN_CONFIG := $(value CONFIG)
export FIXTUREGEN_PEER := $(value PEER)
export ORT_DISABLE_TELEMETRY = 1

.PHONY: help fixtures demo test test-all lint protos check-protos sample-zoo bench lock

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "%-13s %s\n", $$1, $$2}'

fixtures: $(INSTALLED) ## Build fixtures: [ZOO=sample_zoo] [OUT=build/fixtures] [CONFIG=file] [ARGS=flags]
	@$(RUN) fixturegen build $${FIXTUREGEN_CONFIG:+--config "$$FIXTUREGEN_CONFIG"} $(ARGS) \
		-- "$$FIXTUREGEN_ZOO" "$$FIXTUREGEN_OUT"

demo: $(INSTALLED) ## Build, serve and replay the sample zoo, and catch a broken server
	@.venv/bin/python scripts/demo.py build/demo

test: $(DEV) ## Run the quick tests
	$(PYTEST) --ignore tests/slow $(ARGS)

test-all: $(DEV) $(INSTALLED) ## Run the slow suites, which install real servers, frameworks and models
	$(PYTEST) tests/slow $(ARGS)

lint: $(DEV) ## Run ruff, mypy and import-linter
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	.venv/bin/lint-imports

protos: $(DEV) ## Compile protos/ into the descriptor set
	.venv/bin/python scripts/compile_protos.py

check-protos: $(DEV) ## Fail if the descriptor set is stale
	.venv/bin/python scripts/compile_protos.py --check

sample-zoo: $(DEV) ## Rebuild sample_zoo/
	.venv/bin/python scripts/make_sample_zoo.py

bench: $(DEV) ## Time builds against `cp -r` and a peer: [PEER='command that takes ZOO OUT'] [ARGS='--suites --zoo DIR']
	@$(RUN) compileall -q fixturegen
	$(RUN) benchmarks.run --peer "$$FIXTUREGEN_PEER" $(ARGS)

lock: $(DEV) ## Update the versions that tests and linters run with
	$(RUN) uv pip compile --quiet --upgrade --universal --python-version 3.11 --no-header --no-annotate \
		--extra dev pyproject.toml --output-file .ci/constraints.txt

.venv/installed-dev: .ci/constraints.txt

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: set PYTHON=")'
	@$(PYTHON) -m venv .venv || { rm -f $@; exit 1; }

.venv/installed-%: pyproject.toml | .venv/pyvenv.cfg
	@echo "Installing fixturegen[$*] into .venv" >&2
	@$(RUN) pip install --quiet --disable-pip-version-check --editable '.[$*]' \
		$(if $(filter dev,$*),--constraint .ci/constraints.txt)
	@$(RUN) compileall -q fixturegen
	@touch $@
