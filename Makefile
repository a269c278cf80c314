PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test drills lint docs bench

demo: .venv/mlp,console
	$(BIN)/fedids demo

test: .venv/dev
	$(BIN)/pytest -n auto

drills: .venv/dev
	$(BIN)/pytest -m drill

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/python scripts/commands_page.py > docs/commands.md

bench: .venv/bench

# .venv/EXTRAS marks that the package is installed with those extras.
.venv/mlp,console .venv/dev .venv/bench: .venv/%: pyproject.toml constraints.txt
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[$*]"
	touch $@
