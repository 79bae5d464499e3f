"""CP decomposition of dense tensors, from a laptop to a cluster."""

from importlib import import_module
from typing import Any

from parcpd.version import __version__ as __version__

# Names load on first use, so that `parcpd --help` waits for neither NumPy nor MPI.
_HOMES = {
    "Axis": "model",
    "CPModel": "model",
    "Diagnosis": "diagnostics.findings",
    "FitWarning": "errors",
    "Hybrid": "api.metrics",
    "InputError": "errors",
    "Mahalanobis": "api.metrics",
    "NoFixedPoint": "errors",
    "Result": "api.result",
    "Scan": "api.scan",
    "Sweep": "solve.state",
    "Tensor": "tensor.dense",
    "condition_number": "diagnostics.condition",
    "core_consistency": "api.diagnose",
    "cp": "api.fit",
    "diagnose": "api.diagnose",
    "diagonalize": "api.spectral",
    "distribute": "tensor.create",
    "factor_match_score": "diagnostics.similarity",
    "figures": "api.report",
    "from_function": "tensor.create",
    "gradient": "api.operations",
    "load": "io.tensors",
    "load_model": "io.models",
    "mttkrp": "api.operations",
    "plan": "api.plan",
    "reconstruct": "api.operations",
    "report": "api.report",
    "save": "io.outputs",
    "scan_ranks": "api.scan",
    "singular_vectors": "api.spectral",
    "slice_errors": "api.diagnose",
    "synthetic": "tensor.synthetic",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'parcpd' has no attribute {name!r}")
    return getattr(import_module(f"parcpd.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
