"""The calls other than fits."""

from functools import partial

import numpy as np
import tensorly
import tlviz
from matplotlib import pyplot
from tensorly.decomposition import parafac

import parcpd
from scripts.benchmarks.feature_timings import row


def timings(array, rank, folder):
    tensor = parcpd.distribute(array)
    model = parcpd.cp(tensor, rank).model
    pair, factors, modes = model.to_tensorly(), model.factors, range(array.ndim)

    def our_mttkrps():
        return [parcpd.mttkrp(tensor, factors, k) for k in modes]

    def their_mttkrps():
        return [tensorly.tenalg.unfolding_dot_khatri_rao(array, pair, k) for k in modes]

    def their_slice_errors():
        fitted = tensorly.cp_to_tensor(pair)
        return [tlviz.outliers.compute_slabwise_sse(fitted, array, mode=k) for k in modes]

    def their_synthetic():
        noise = np.random.default_rng(0).normal(0, 0.1, array.shape)
        return tensorly.random.random_cp(array.shape, rank, full=True) + noise

    def their_report():
        for draw in tlviz.visualisation.components_plot, tlviz.visualisation.core_element_plot:
            draw(pair, *[array] * (draw is tlviz.visualisation.core_element_plot))
            pyplot.savefig(folder / "figure.png")
        for mode in modes:
            pyplot.figure()
            tlviz.visualisation.outlier_plot(pair, array, mode=mode)
            pyplot.savefig(folder / "figure.png")
        pyplot.close("all")

    yield row("Reconstruction", model.to_array, "TensorLy", partial(tensorly.cp_to_tensor, pair))
    yield row("MTTKRPs", our_mttkrps, "TensorLy", their_mttkrps)
    ours = partial(parcpd.gradient, tensor, factors)
    yield row("Gradient", ours, "TensorLy's MTTKRPs", their_mttkrps)
    svd = "symeig_svd" if array.size < 1e4 else "randomized_svd"
    ours = partial(parcpd.cp, tensor, rank, method="als", init="svd", max_sweeps=0)
    yield row("SVD start", ours, "TensorLy", partial(parafac, array, rank, 0, init="svd", svd=svd))
    theirs = partial(tlviz.model_evaluation.core_consistency, pair, array)
    yield row("Core consistency", partial(parcpd.core_consistency, tensor, model), "TLViz", theirs)
    ours = partial(parcpd.slice_errors, tensor, model)
    yield row("Slice errors", ours, "TLViz", their_slice_errors)
    theirs = partial(tlviz.factor_tools.factor_match_score, pair, pair)
    yield row("Factor match", partial(parcpd.factor_match_score, model, model), "TLViz", theirs)
    ours = partial(parcpd.synthetic, array.shape, rank, noise=0.1)
    yield row("Synthetic tensor", ours, "TensorLy", their_synthetic)
    theirs = partial(parafac, array, 1, init="random", tol=1e-14, random_state=0)
    yield row("Singular vectors", partial(parcpd.singular_vectors, tensor), "TensorLy", theirs)
    theirs = partial(parcpd.cp, tensor, rank, method="amdm", tol=1e-11)
    yield row("Diagonalisation", partial(parcpd.diagonalize, tensor, rank), "AMDM fit", theirs)
    fit = partial(parcpd.cp, tensor, rank)
    yield row("Condition number", partial(parcpd.condition_number, model), "Default fit", fit)
    ours = partial(parcpd.report, model, folder / "report.html", tensor)
    yield row("Report", ours, "TLViz's plots", their_report)
