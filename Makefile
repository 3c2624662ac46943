PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
QUICK := tests/probes/test_crossfit.py tests/text tests/studies/test_knockout.py tests/report/test_statistics.py \
	tests/report/pages/test_opening.py tests/sweep/test_grid.py --deselect tests/text/test_grading.py::test_agreement_with_people

.PHONY: demo test quick lint validate bench install

demo: $(VENV)/.installed
	$(BIN)/anchoring experiment=demo $(ARGS)

# Two processes of one thread each; ARGS=-n0 runs one. The tests start many more, so the source is compiled first.
# The SLURM tests start a private cluster, and skip where SLURM's daemons are not installed.
test: $(VENV)/.installed-dev
	$(BIN)/python -m compileall -q anchoring
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup $(ARGS)

# A short selection, for use while editing.
quick: $(VENV)/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 $(QUICK) $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The statistics in simulation. docs/statistics.md has the results, and what they cost.
validate: $(VENV)/.installed
	$(BIN)/python -m validation $(ARGS)

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

install: $(VENV)/.installed

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@ $(VENV)/.installed
