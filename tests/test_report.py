import json
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from support import assert_refused, gaussian_factors, low_rank, run_cli, run_python, spread

import parcpd
from parcpd import Axis, CPModel

SHAPE = (7, 8, 9)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.texts = [], [], []
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, text):
        self.texts.append(text)


def test_the_page_is_self_contained_and_labels_stay_text(folder):
    labels = ["<script>x</script>", r"$\frac$", "a & b", "名前", "$1 to $2", "f", "g"]
    axes = [Axis("<i>$n^$</i>", labels=labels), Axis(), Axis()]
    model = CPModel(None, gaussian_factors(SHAPE, 2), axes, {"source": "<b>$x$.npy"})
    array = low_rank(SHAPE, 2, noise=0.01)
    array[1] += 1
    diagnosis = parcpd.report(model, folder / "r.html", spread(array))
    page = Page(folder / "r.html")
    assert page.tags.count("svg") == 10
    assert not {"script", "i", "b"} & set(page.tags)
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert {*labels, "<i>$n^$</i>", "<b>$x$.npy"} <= set(page.texts)
    assert {finding.verdict for finding in diagnosis.findings.values()} <= set(page.texts)
    assert diagnosis["outliers"].value[0] == [1]


@pytest.mark.serial
def test_figures_show_the_model_on_its_axes():
    array, nm = low_rank(SHAPE, 2, noise=0.1), np.geomspace(200, 400, 8).tolist()
    result = parcpd.cp(array, 2)
    model = result.model
    model.axes = Axis(), Axis("nm", values=nm), Axis(labels=list("abcdefghi"))
    panels = {name: figure.axes[0] for name, figure in parcpd.figures(model, array).items()}
    np.testing.assert_allclose(panels["factor_1"].lines[1].get_data(), [nm, model.factors[1][:, 1]])
    assert [tick.get_text() for tick in panels["factor_2"].get_xticklabels()] == list("abcdefghi")
    np.testing.assert_allclose([b.get_height() for b in panels["weights"].patches], model.weights)
    heights = [bar.get_height() for bar in panels["slice_errors_0"].patches]
    np.testing.assert_allclose(heights, parcpd.slice_errors(array, model)[0])
    phases = {text.get_text() for text in panels["convergence"].get_legend().get_texts()}
    assert phases == {record.phase for record in result.history}
    assert panels["convergence"].lines[-1].get_ydata()[-1] == result.history[-1].rel_error


@pytest.mark.serial
@pytest.mark.parametrize(
    ("shape", "rank"), [((100_000, 1), 1), ((100_000, 1, 3), 100), ((3, 1, 2, 4, 2, 2, 3, 2), 10)]
)
@pytest.mark.slow
def test_extreme_models_make_small_pages(folder, shape, rank):
    parcpd.report((None, gaussian_factors(shape, rank)), folder / "r.html")
    assert Page(folder / "r.html").tags.count("svg") == len(shape) + 1 + (rank <= 10)
    assert (folder / "r.html").stat().st_size < 2e6


@pytest.mark.serial
def test_thinning_a_long_mode_keeps_a_spike():
    column = np.zeros((100_000, 1))
    column[54_321] = -1
    line = parcpd.figures((None, [column, np.ones((2, 1))]))["factor_0"].axes[0].lines[0]
    assert len(line.get_xdata()) < 2000 and [54_321, -1] in line.get_xydata().tolist()


def test_a_missing_matplotlib_or_folder_is_bad_input(folder, monkeypatch):
    model, X = (None, gaussian_factors(SHAPE, 2)), spread(low_rank(SHAPE, 2))
    with pytest.raises(parcpd.InputError, match="cannot write"):
        parcpd.report(model, folder / "no" / "r.html", X)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    for call in lambda: parcpd.report(model, folder / "r.html", X), lambda: parcpd.figures(model):
        with pytest.raises(parcpd.InputError, match="pip install matplotlib"):
            call()
    assert not list(folder.iterdir())


@pytest.mark.serial
def test_matplotlib_loads_late_and_pyplot_never():
    code = """import sys, parcpd
parcpd.report, parcpd.scan_ranks
assert "matplotlib" not in sys.modules
parcpd.figures((None, [[[1.0]], [[2.0]]]))
assert "matplotlib.pyplot" not in sys.modules"""
    done = run_python("-c", code)
    assert done.returncode == 0, done.stderr


@pytest.mark.serial
@pytest.mark.slow
def test_the_command_reads_and_masks_the_data_as_the_fit_did(folder):
    array = low_rank(SHAPE, 2, noise=0.05)
    mask = np.random.default_rng(0).random(SHAPE) > 0.1
    np.savez(folder / "x.npz", a=np.where(mask, array, 99), b=array)
    np.save(folder / "mask.npy", mask)
    fit = "fit x.npz -r 2 --variable a --select 1:,:,::2 --mask mask.npy -o m.npz --json"
    fitted = run_cli(*fit.split(), cwd=folder)
    assert fitted.returncode == 0, fitted.stderr
    error = json.loads(fitted.stdout)["rel_error"]

    def report(arguments, **options):
        return run_cli("report", "m.npz", *arguments.split(), cwd=folder, **options)

    done = report("--data x.npz -o r.html --json", processes=3)
    assert json.loads(done.stdout)["error"]["value"] == pytest.approx(error)
    assert done.stderr.count("wrote r.html") == 1
    assert Page(folder / "r.html").tags.count("svg") == 11
    assert report("-o bare.html").returncode == 0
    assert Page(folder / "bare.html").tags.count("svg") == 6

    for output in "m.npz", "mask.npy":
        assert_refused(report(f"--data x.npz -o {output}"), "also an input")
    assert_refused(report("-o r.html --select 1:"), "--select needs --data")
    assert_refused(report("--data x.npz -o r.html --as-is --variable b"), "shape")
    (folder / "mask.npy").unlink()
    assert_refused(report("--data x.npz -o r.html"), "mask.npy is not there", "--as-is")
