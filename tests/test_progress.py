"""What is shown while a command works. The display's clock is a false one, so nothing is timed."""

import re
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from support import low_rank, run_cli

import parcpd
from parcpd.base import progress
from parcpd.base.progress import progress_display
from parcpd.cli import main
from parcpd.io import stored
from parcpd.io.formats import numbers

pytestmark = pytest.mark.serial
LINE = re.compile(r"^ *([\d.]+) s  (.*)", re.MULTILINE)
COMMANDS = {
    "fit x.npy -r 2 -o m.npz": ["reading x.npy", "reading: ", "fitting rank 2", "sweep"],
    "scan x.npy --ranks 2,3 --max-sweeps 5": [
        "reading x.npy",
        "rank 2 (1 of 2): fitting",
        "sweep",
        "rank 2: error",
        "rank 3 (2 of 2): fitting",
        "rank 3: error",
    ],
    "convert x.npy y.npy": ["reading x.npy", "reading: ", "writing y.npy"],
    "generate y.npy --shape 4,5,6 -r 2": ["generating", "writing y.npy"],
    "reconstruct start.npz -o y.npy": ["reconstructing", "writing y.npy"],
    "report start.npz --data x.npy -o r.html": ["reading x.npy", "comparing"],
    "info x.npy": ["reading: "],
}


@pytest.fixture
def clock(monkeypatch):
    """Each look at it takes a minute, so that every step gets its line."""
    monkeypatch.setattr(progress, "time", SimpleNamespace(perf_counter=count(0, 60).__next__))


@pytest.fixture
def files(folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setattr(stored, "WINDOW_ENTRIES", 200)
    np.save("x.npy", low_rank((9, 8, 7), 2, noise=0.01))
    parcpd.CPModel(None, [np.ones((n, 1)) for n in (9, 8, 7)]).save("start.npz")


def assert_shown_in_order(text, steps):
    lines = LINE.findall(text)
    seconds = [float(stamp) for stamp, _ in lines]
    assert seconds == sorted(seconds)  # a second display would start its clock again
    remaining = (words for _, words in lines)
    assert [step for step in steps if not any(step in words for words in remaining)] == [], text


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.slow
def test_a_command_shows_its_steps_on_one_clock_unless_quiet(files, clock, capsys, command):
    assert main(command.split()) == 0
    assert_shown_in_order(capsys.readouterr().err, COMMANDS[command])
    assert main([*command.split(), "--quiet"]) == 0
    assert capsys.readouterr().err == ""


def test_compression_and_the_search_of_the_core_are_shown(files, clock, capsys, eager_compression):
    np.save("x.npy", low_rank((30, 31, 32), 2, noise=0.1))
    assert main(["fit", "x.npy", "-r", "2"]) == 0
    steps = ["reading x.npy", "left in this step", "compressing to", "core, start 0", "polish"]
    assert_shown_in_order(capsys.readouterr().err, steps)


@pytest.mark.parametrize("name", ["x.h5", "x.tns", "x.csv"])
def test_reading_shows_the_time_left(files, clock, capsys, monkeypatch, name):
    monkeypatch.setattr(numbers, "PIECE_CHARACTERS", 1 << 17)
    array = low_rank((40, 30, 30), 2)
    if name == "x.csv":
        rows = (f"a{i},b{j},c{k},{value}\n" for (i, j, k), value in np.ndenumerate(array))
        with open(name, "w") as file:
            file.writelines(["a,b,c,value\n", *rows])
    else:
        parcpd.save(name, array)
    with progress_display(True):
        parcpd.load(name)
    assert re.search(r"reading: \d+%, about .* left", capsys.readouterr().err)


def test_the_time_left_comes_from_the_pace_of_this_task_alone(clock, capsys):
    with progress_display(True) as shown:
        for done in 1, 2, 1, 2:  # as when two fits follow each other
            shown.advance("task", done, 12, "some")
        shown.advance("endless", 1, None, "some")
        shown.advance("endless", 2, None, "some")
    lines = [words for _, words in LINE.findall(capsys.readouterr().err)]
    twice = ["task: some", "task: some, about 10 min left in this step"] * 2
    assert lines == [*twice, "endless: some", "endless: some"]


def test_a_log_gets_few_lines(monkeypatch, capsys):
    ticks = count(0, 0.1).__next__
    monkeypatch.setattr(progress, "time", SimpleNamespace(perf_counter=ticks))
    with progress_display(True) as shown:
        for done in range(6000):  # ten minutes
            shown.advance("task", done, None)
    assert 20 < len(LINE.findall(capsys.readouterr().err)) < 40


def test_python_calls_show_nothing_unless_asked(files, clock, capsys):
    X = parcpd.load("x.npy")
    parcpd.scan_ranks(X, [1], max_sweeps=3)
    assert capsys.readouterr().err == ""
    parcpd.scan_ranks(X, [1], max_sweeps=3, progress=True)
    assert_shown_in_order(capsys.readouterr().err, ["rank 1 (1 of 1): fitting", "rank 1: error"])


@pytest.mark.parametrize(
    ("command", "step"),
    [("fit x.npy -r 2", "fitting rank 2"), ("scan x.npy --ranks 2", "rank 2 (1 of 1): fitting")],
)
def test_only_process_0_shows_progress(files, folder, command, step):
    said = run_cli(*command.split(), "--max-sweeps", 3, cwd=folder, processes=2).stderr
    assert (said.count("reading x.npy"), said.count(step)) == (1, 1)
