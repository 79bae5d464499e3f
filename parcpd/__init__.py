"""CP decomposition of dense tensors, from a laptop to a cluster."""

from importlib import import_module
from typing import Any

from parcpd.version import __version__ as __version__

# Names load on first use, so that `parcpd --help` waits for neither NumPy nor MPI.
_HOMES = {
    "Axis": "model",
    "CPModel": "model",
    "InputError": "errors",
    "Result": "api.fit",
    "Sweep": "solve.state",
    "Tensor": "tensor.dense",
    "cp": "api.fit",
    "distribute": "tensor.create",
    "from_function": "tensor.create",
    "load": "io.tensors",
    "load_model": "io.models",
    "mttkrp": "api.operations",
    "reconstruct": "api.operations",
    "save": "io.outputs",
    "synthetic": "tensor.synthetic",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'parcpd' has no attribute {name!r}")
    return getattr(import_module(f"parcpd.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
