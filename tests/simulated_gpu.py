"""A stand-in for CuPy, so that machines with no GPU still test the code around the kernels.

Like CuPy's, its arrays refuse to become NumPy's or to meet them. NumPy takes the kernels' place, so
only a real card tests those.
"""

import operator
import sys
from types import SimpleNamespace

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from parcpd.kernels.gpu import launches

MEMORY_BYTES = 8e9


def _inner(value):
    if isinstance(value, np.ndarray):
        raise TypeError("a NumPy array met one on the GPU")
    if isinstance(value, list | tuple):
        return type(value)(map(_inner, value))
    return value.values if isinstance(value, DeviceArray) else value


def _outer(value):
    is_array = isinstance(value, np.ndarray | np.generic)
    return DeviceArray(np.asarray(value)) if is_array else value


def _on_device(function):
    def call(*arguments, **options):
        options = {name: _inner(value) for name, value in options.items()}
        return _outer(function(*_inner(arguments), **options))

    return call


class DeviceArray(NDArrayOperatorsMixin):
    device = SimpleNamespace(use=lambda: None)

    def __init__(self, values):
        self.values = values

    def __array__(self, *arguments, **options):
        raise TypeError("an array on the GPU was taken for a NumPy array")

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        assert options.keys() <= {"out", "dtype"}
        return _on_device(getattr(ufunc, method))(*inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        return _on_device(function)(*arguments, **options)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.values, name)
        return _on_device(found) if callable(found) else _outer(found)

    __getitem__, __setitem__ = _on_device(operator.getitem), _on_device(operator.setitem)
    __len__, __int__, __float__, __bool__ = map(_on_device, (len, int, float, bool))

    def get(self, order="C"):
        return self.values.copy(order)

    def set(self, array):
        self.values[...] = array


def _contract(x, w, out):
    if x.dtype != out.dtype:
        return False
    out.values.reshape(len(out), len(x), -1)[...] = (w.values.T @ x.values).swapaxes(0, 1)
    return True


@_on_device
def _contract_each(values, weights):
    sums = np.einsum("rpjq,jr->rpq", values, weights.astype(values.dtype), order="C")
    return sums.reshape(len(values), -1)


@_on_device
def _squares(x, model, observed, scale):
    residual = np.where(True if observed is None else observed, scale * (x - model), 0)
    return np.array([np.vdot(residual, residual)])


def install(monkeypatch, cards=1):
    """Gives the indices of the cards that get chosen."""
    chosen = []

    def card(index=None):
        chosen.extend([] if index is None else [index])
        return SimpleNamespace(id=0, pci_bus_id="0", use=lambda: None)

    def count():
        if not cards:
            raise RuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
        return cards

    runtime = SimpleNamespace(
        getDeviceCount=count,
        free=lambda address: None,
        memGetInfo=lambda: (MEMORY_BYTES, MEMORY_BYTES),
        getDeviceProperties=lambda index: {"name": b"simulated"},
    )
    stream = SimpleNamespace(synchronize=lambda: None)
    made = ("empty", "empty_like", "zeros", "ascontiguousarray", "concatenate", "copyto")
    cupy = SimpleNamespace(
        ndarray=DeviceArray,
        asarray=lambda array: DeviceArray(np.array(array)),
        cuda=SimpleNamespace(Device=card, runtime=runtime, get_current_stream=lambda: stream),
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
        **{name: _on_device(getattr(np, name)) for name in made},
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(launches, "contract", _contract)
    monkeypatch.setattr(launches, "contract_each", _contract_each)
    monkeypatch.setattr(launches, "squares", _squares)
    return chosen
