"""The package's shape, as docs/architecture.md states it, and its docstrings and types."""

import doctest
import inspect
import traceback
from collections import Counter
from graphlib import TopologicalSorter
from itertools import groupby

import grimp
import numpy as np
import pytest
from support import ROOT, low_rank, run_python

import parcpd
from parcpd.cli import main, make_parser
from parcpd.kernels.dense import contract

pytestmark = pytest.mark.serial


def test_imports_make_no_circle():
    graph = grimp.build_graph("parcpd", cache_dir=None)
    modules = graph.modules - {"parcpd"}  # which only names the public calls
    imports = {module: graph.find_modules_directly_imported_by(module) for module in modules}
    assert set(TopologicalSorter(imports).static_order()) >= modules


def test_each_module_has_its_own_name_and_a_layer():
    files = [path for path in (ROOT / "parcpd").rglob("*.py") if not path.name.startswith("__")]
    assert [name for name, count in Counter(path.name for path in files).items() if count > 1] == []
    assert [path for path in files if path.parent.name == "parcpd"] == []


@pytest.mark.parametrize("missing", [0, 0.1, 0.3])
def test_no_module_is_called_back_between_the_command_and_a_pass(
    folder, eager_compression, monkeypatch, missing
):
    array, routes, in_parts = low_rank((30, 31, 32), 2, noise=0.1), set(), contract.in_parts
    array[np.random.default_rng(0).random(array.shape) < missing] = np.nan
    np.save(folder / "x.npy", array)

    def noting(*arguments, **options):
        names = [frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(None)]
        routes.add(tuple(name for name, _ in groupby(names) if name.startswith("parcpd.")))
        return in_parts(*arguments, **options)

    monkeypatch.setattr(contract, "in_parts", noting)
    assert main(["fit", f"{folder}/x.npy", "-r", "2", "-q", "-o", f"{folder}/m.npz"]) == 0
    assert any("parcpd.search.compress" in route for route in routes)
    assert [route for route in routes if len(set(route)) < len(route)] == []


@pytest.mark.parametrize("name", parcpd.__all__)
def test_public_names_have_examples_that_run(folder, monkeypatch, name):
    public = getattr(parcpd, name)
    monkeypatch.chdir(folder)
    finder = doctest.DocTestFinder(exclude_empty=True)
    examples = finder.find(public, name, globs={"parcpd": parcpd, "np": np})
    outcomes = [doctest.DocTestRunner().run(example) for example in examples]
    assert sum(outcome.failed for outcome in outcomes) == 0
    if inspect.isfunction(public):
        assert sum(outcome.attempted for outcome in outcomes) > 0
        described = public.__doc__.partition("Parameters")[2].partition("Examples")[0]
        assert [key for key in inspect.signature(public).parameters if key not in described] == []


def test_every_keyword_of_a_fit_is_a_flag():
    flags = vars(make_parser().parse_args(["fit", "x.npy", "-r", "1"]))
    assert inspect.signature(parcpd.cp).parameters.keys() - flags == {
        "X",
        "callback",
        "progress",
        "gather",
    }


def test_mypy_sees_the_keywords(folder):
    (folder / "use.py").write_text(
        "import parcpd\n"
        "error: float = parcpd.cp([[1]], 1, max_sweeps=3).rel_error\n"
        "parcpd.cp([[1]], 1, max_sweep=3)\n"
        "parcpd.scan_ranks([[1]], [1], tol='small')\n"
    )
    done = run_python("-m", "mypy", folder / "use.py", cwd=ROOT)
    assert [line.split(":")[1] for line in done.stdout.splitlines() if ": error" in line] == [
        "3",
        "4",
    ]
