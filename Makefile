VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
version_of = $(shell $(1) -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)

.PHONY: demo test

demo: .venv/installed
	$(BIN)/python train.py model=resnet_weighted

test: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

# A .venv that is broken, or of another version, is made again.
ifneq ($(call version_of,$(BIN)/python),$(or $(call version_of,$(PYTHON)),$(VERSION)))
.PHONY: .venv/pyvenv.cfg
endif

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { \
	  echo "Error: $(PYTHON) or its venv module is missing. Install Python $(VERSION) from python.org, with" \
	    "'uv python install $(VERSION)' or with 'pyenv install $(VERSION)', or run make PYTHON=/path/to/python" >&2; \
	  exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/installed: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install -e .
	touch $@

.venv/installed-for-tests: pyproject.toml .venv/pyvenv.cfg
	$(BIN)/pip install -e '.[test]'
	touch $@ .venv/installed
