# Needs Python 3.11 or later. MPI=openmpi takes Open MPI in place of MPICH; use another VENV for it.
PYTHON ?= python3
MPI ?= mpich
VENV ?= .venv
PROCESSES ?= 2 3 4 7
TESTS ?=

export PATH := $(abspath $(VENV))/bin:$(PATH)
# Open MPI, unlike MPICH, must be told to run as root, on few cores and without probing networks.
export OMPI_ALLOW_RUN_AS_ROOT := 1
export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM := 1
export PRTE_MCA_rmaps_default_mapping_policy := :oversubscribe
export OMPI_MCA_pml := ob1
export OMPI_MCA_btl := self,sm

.PHONY: example test test-serial test-parallel test-slurm lint

example: $(VENV)/.installed
	$(VENV)/bin/mpiexec -n 2 $(VENV)/bin/parcpd fit examples/water.npy --rank 40 -o water-model.npz

test: test-serial test-parallel

test-serial: $(VENV)/.installed-dev
	$(VENV)/bin/python -m pytest -q $(TESTS)

test-parallel: $(VENV)/.installed-dev
	for n in $(PROCESSES); do $(VENV)/bin/mpiexec -n $$n python -m pytest -q $(TESTS) || exit; done

# Needs root, and Debian's slurm-wlm and munge.
test-slurm: $(VENV)/.installed-dev
	slurm/local.sh run $(VENV)/bin/python -m pytest -q tests/test_slurm.py

# The long checks, scripts/check_*.py. See docs/cluster.md.
check-%: $(VENV)/.installed
	$(VENV)/bin/python scripts/check_$*.py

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
