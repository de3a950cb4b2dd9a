PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
# Each test starts new interpreters, which would compile the package again every time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo notebooks test quick lint bench compat browser

demo: $(VENV)/.base
	$(BIN)/loaderscope demo

notebooks: $(VENV)/.notebooks
	$(BIN)/jupyter lab --ip 127.0.0.1 $$([ "$$(id -u)" = 0 ] && echo --allow-root) notebooks

test: $(VENV)/.dev browser
	$(BIN)/pytest -n 2 --dist loadfile --durations 15

quick: $(VENV)/.dev
	$(BIN)/pytest -m "not job and not browser"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev browser
	$(BIN)/python benchmarks/everything.py

compat: $(VENV)/.dev browser
	tests/compat.sh

# The tests use a Chromium on PATH. Without one, Playwright fetches its own.
browser: $(VENV)/.dev
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || $(BIN)/playwright install chromium

# torch goes first and alone, so that nothing else picks another build of it.
$(VENV)/.base: pyproject.toml requirements/base.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $$(grep '^torch==' requirements/base.txt)
	$(BIN)/pip install --quiet -r requirements/base.txt -e .
	touch $@

$(VENV)/.notebooks: $(VENV)/.base requirements/notebooks.txt
	$(BIN)/pip install --quiet -r requirements/base.txt -r requirements/notebooks.txt
	touch $@

$(VENV)/.dev: $(VENV)/.notebooks requirements/dev.txt
	$(BIN)/pip install --quiet -r requirements/base.txt -r requirements/notebooks.txt -r requirements/dev.txt
	touch $@
