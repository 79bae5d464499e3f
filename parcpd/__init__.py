"""CP decomposition of dense and sparse tensors, from a laptop to a cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from parcpd.base.version import __version__ as __version__

if TYPE_CHECKING:
    from parcpd.analysis.condition import condition_number as condition_number
    from parcpd.analysis.findings import Diagnosis as Diagnosis
    from parcpd.analysis.influence import leverage as leverage
    from parcpd.analysis.resampling import Resampling as Resampling
    from parcpd.analysis.resampling import SplitHalf as SplitHalf
    from parcpd.analysis.similarity import align as align
    from parcpd.analysis.similarity import factor_match_score as factor_match_score
    from parcpd.api.constraints import L1 as L1
    from parcpd.api.constraints import NonNegative as NonNegative
    from parcpd.api.constraints import Orthogonal as Orthogonal
    from parcpd.api.constraints import Smooth as Smooth
    from parcpd.api.constraints import Unimodal as Unimodal
    from parcpd.api.diagnose import core_consistency as core_consistency
    from parcpd.api.diagnose import diagnose as diagnose
    from parcpd.api.diagnose import slice_errors as slice_errors
    from parcpd.api.distribution import distribute as distribute
    from parcpd.api.fit import cp as cp
    from parcpd.api.listing import from_entries as from_entries
    from parcpd.api.listing import from_table as from_table
    from parcpd.api.losses import Huber as Huber
    from parcpd.api.losses import Loss as Loss
    from parcpd.api.metric_methods import Hybrid as Hybrid
    from parcpd.api.metric_methods import Mahalanobis as Mahalanobis
    from parcpd.api.operations import gradient as gradient
    from parcpd.api.operations import mttkrp as mttkrp
    from parcpd.api.operations import reconstruct as reconstruct
    from parcpd.api.plan import plan as plan
    from parcpd.api.report import figures as figures
    from parcpd.api.report import plot as plot
    from parcpd.api.report import report as report
    from parcpd.api.result import Result as Result
    from parcpd.api.scan import Scan as Scan
    from parcpd.api.scan import scan_ranks as scan_ranks
    from parcpd.api.scoring import project as project
    from parcpd.api.spectral import diagonalize as diagonalize
    from parcpd.api.spectral import singular_vectors as singular_vectors
    from parcpd.api.validation import bootstrap as bootstrap
    from parcpd.api.validation import jackknife as jackknife
    from parcpd.api.validation import split_half as split_half
    from parcpd.api.validation import validate as validate
    from parcpd.base.errors import FitWarning as FitWarning
    from parcpd.base.errors import InputError as InputError
    from parcpd.base.errors import NoFixedPoint as NoFixedPoint
    from parcpd.data.create import from_function as from_function
    from parcpd.data.synthetic import synthetic as synthetic
    from parcpd.data.tensor import Tensor as Tensor
    from parcpd.io.loading import load as load
    from parcpd.io.models import load_model as load_model
    from parcpd.io.saving import save as save
    from parcpd.model.axis import Axis as Axis
    from parcpd.model.cp_model import CPModel as CPModel
    from parcpd.model.distributed_model import DistributedModel as DistributedModel
    from parcpd.solve.state import Sweep as Sweep

# Names load on first use, so that `parcpd --help` waits for neither NumPy nor MPI.
_HOMES = {
    "Axis": "model.axis",
    "CPModel": "model.cp_model",
    "DistributedModel": "model.distributed_model",
    "Diagnosis": "analysis.findings",
    "FitWarning": "base.errors",
    "Huber": "api.losses",
    "Hybrid": "api.metric_methods",
    "InputError": "base.errors",
    "L1": "api.constraints",
    "Loss": "api.losses",
    "Mahalanobis": "api.metric_methods",
    "NoFixedPoint": "base.errors",
    "NonNegative": "api.constraints",
    "Orthogonal": "api.constraints",
    "Resampling": "analysis.resampling",
    "Result": "api.result",
    "Scan": "api.scan",
    "Smooth": "api.constraints",
    "SplitHalf": "analysis.resampling",
    "Sweep": "solve.state",
    "Tensor": "data.tensor",
    "Unimodal": "api.constraints",
    "align": "analysis.similarity",
    "bootstrap": "api.validation",
    "condition_number": "analysis.condition",
    "core_consistency": "api.diagnose",
    "cp": "api.fit",
    "diagnose": "api.diagnose",
    "diagonalize": "api.spectral",
    "distribute": "api.distribution",
    "factor_match_score": "analysis.similarity",
    "figures": "api.report",
    "from_entries": "api.listing",
    "from_table": "api.listing",
    "from_function": "data.create",
    "gradient": "api.operations",
    "jackknife": "api.validation",
    "leverage": "analysis.influence",
    "load": "io.loading",
    "load_model": "io.models",
    "mttkrp": "api.operations",
    "plan": "api.plan",
    "plot": "api.report",
    "project": "api.scoring",
    "reconstruct": "api.operations",
    "report": "api.report",
    "save": "io.saving",
    "scan_ranks": "api.scan",
    "singular_vectors": "api.spectral",
    "slice_errors": "api.diagnose",
    "split_half": "api.validation",
    "synthetic": "data.synthetic",
    "validate": "api.validation",
}
__all__ = list(_HOMES)

if not TYPE_CHECKING:  # where it would hide a misspelt name

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'parcpd' has no attribute {name!r}")
        return getattr(import_module(f"parcpd.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
