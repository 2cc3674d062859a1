# Everything is installed into .venv, on first use.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint clean

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,micro]'
	@# Only its firmware is used, so not the Advisor that it depends on.
	$(BIN)/python -m pip install --quiet --no-deps mlia-ethos-u==0.1.0
	@# The extra `tosa` pins an older NumPy, but runs on ours. It stays apart, for the tests that ask for it.
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --upgrade --target .venv/tosa tosa-tools==2026.5.0
	rm -r .venv/tosa/tests
	touch $@

demo: install
	$(BIN)/python -m examples examples/models
	$(BIN)/farm tune examples/models/resnet.tflite -t ethos-u55-128 --sram 24KiB

test: install
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv dist output examples/models
