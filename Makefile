# Needs Python 3.11 or later. MPI=openmpi takes Open MPI in place of MPICH; use another VENV for it.
PYTHON ?= python3
MPI ?= mpich
VENV ?= .venv
PROCESSES ?= 2 3 4 7

export PATH := $(abspath $(VENV))/bin:$(PATH)
ifeq ($(MPI),openmpi)
export PRTE_MCA_rmaps_default_mapping_policy := :oversubscribe
endif

.PHONY: example test lint

example: $(VENV)/.installed
	$(VENV)/bin/mpiexec -n 2 $(VENV)/bin/parcpd fit examples/water.npy --rank 40 -o water-model.npz

test: $(VENV)/.installed-dev
	$(VENV)/bin/python -m pytest -q
	for n in $(PROCESSES); do $(VENV)/bin/mpiexec -n $$n python -m pytest -q || exit; done

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$(MPI)]"
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$(MPI),dev]"
	touch $(VENV)/.installed $@
