"""Reading a model, in the format that its file's content shows. `model.model_file` writes them."""

from __future__ import annotations

from parcpd.base.errors import InputError
from parcpd.base.files import PathLike, as_path
from parcpd.io.detect import detect
from parcpd.io.formats import model_csv, model_npz
from parcpd.io.registry import FORMATS, module_of, reading
from parcpd.model.cp_model import CPModel


def load_model(path: PathLike) -> CPModel:
    """Read a model from a file, on the calling process alone.

    Parameters
    ----------
    path : str or os.PathLike
        What `CPModel.save` wrote, or a ktensor of Tensor Toolbox, pyttb or GenTen. The content
        decides the format.

    Returns
    -------
    CPModel
        With the axes and the metadata that the format holds.

    Examples
    --------
    >>> parcpd.CPModel([2.0], [np.ones((4, 1)), np.ones((3, 1))]).save("model.npz")
    >>> parcpd.load_model("model.npz")
    CPModel(shape=(4, 3), rank=1)
    """
    file = as_path(path)
    with reading(path, "a model"):
        name = detect(file)
        if name == "npz":
            return model_npz.read_model(file)
        if name == "csv":
            return model_csv.read_model(file)
        if name in ("mat", "mat73", "toolbox"):
            return module_of(name).read_model(file)
        raise InputError(f"it is {FORMATS[name].title}")
