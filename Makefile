# The tests need the Python in .python-version, since h5py has no build for a later one yet.
PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
# MPI=openmpi takes Open MPI in place of MPICH; use another VENV for it.
MPI ?= mpich
VENV ?= .venv
PROCESSES ?= 2 3 4
TESTS ?=
# CASES=all runs every case of a test on every number of processes.
CASES ?= dealt

export PATH := $(abspath $(VENV))/bin:$(PATH)
# Open MPI, unlike MPICH, must be told to run as root, on few cores and without probing networks.
export OMPI_ALLOW_RUN_AS_ROOT := 1
export OMPI_ALLOW_RUN_AS_ROOT_CONFIRM := 1
export PRTE_MCA_rmaps_default_mapping_policy := :oversubscribe
export OMPI_MCA_pml := ob1
export OMPI_MCA_btl := self,sm

.PHONY: example quick test test-serial test-slow test-parallel test-slurm lint

example: $(VENV)/.installed
	$(VENV)/bin/mpiexec -n 2 $(VENV)/bin/parcpd fit examples/water.npy --rank 40 -o water-model.npz

# Each process or worker has a core at most, and threads would only spin against one another.
quick test-serial test-slow test-parallel: export OMP_NUM_THREADS := 1

quick: $(VENV)/.installed-dev
	$(VENV)/bin/python -m pytest -q -n auto --maxprocesses 4 -m "not serial and not slow" $(TESTS)

test: test-serial test-parallel

test-serial: $(VENV)/.installed-dev
	$(VENV)/bin/python -m pytest -q -n auto --maxprocesses 4 -m "not slow" $(TESTS)

test-slow: $(VENV)/.installed-dev
	$(VENV)/bin/python -m pytest -q -n auto --maxprocesses 4 -m slow $(TESTS)

test-parallel: $(VENV)/.installed-dev
	for n in $(PROCESSES); do \
	  $(VENV)/bin/mpiexec -n $$n python -m pytest -q --cases=$(CASES) $(TESTS) || exit; \
	done

# Needs root, and Debian's slurm-wlm and munge.
test-slurm: $(VENV)/.installed-dev
	slurm/local.sh run $(VENV)/bin/python -m pytest -q tests/test_slurm.py

# The long checks, scripts/checks/NAME.py. See docs/cluster.md.
check-%: $(VENV)/.installed
	$(VENV)/bin/python -m scripts.checks.$*

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(VENV)/bin/lint-imports

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$(MPI)]"
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$(MPI),dev]"
	touch $(VENV)/.installed $@
