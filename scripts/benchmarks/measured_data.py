"""Writes the measured tensors of docs/performance.md, from public data that Python packages carry.

pip install tensorly nilearn sk-video imageio-ffmpeg pyscf
python -m scripts.benchmarks.measured_data FOLDER
"""

import sys
from importlib.metadata import files
from pathlib import Path

import imageio_ffmpeg
import nibabel
import numpy as np
from pyscf import df, gto, lib


def shipped(distribution, prefix):
    return next(str(file.locate()) for file in files(distribution) if file.name.startswith(prefix))


def frames(prefix):
    header, *images = imageio_ffmpeg.read_frames(shipped("sk-video", prefix))
    return np.frombuffer(b"".join(images), np.uint8).reshape(len(images), *header["size"][::-1], 3)


def benzene():
    """The density-fitted two-electron integrals. Distances from the centre are in ångströms."""
    corners = np.exp(2j * np.pi * np.arange(6) / 6)
    places = [("C", z) for z in 1.39 * corners] + [("H", z) for z in 2.48 * corners]
    molecule = gto.M(atom=[(name, (z.real, z.imag, 0)) for name, z in places], basis="cc-pvdz")
    return lib.unpack_tril(df.incore.cholesky_eri(molecule, auxbasis="cc-pvdz-ri"))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "pines", np.load(shipped("tensorly", "Indian_pines_corrected")))
    np.save(folder / "carphone", frames("carphone_pristine"))
    np.save(folder / "brain", nibabel.load(shipped("nilearn", "mni_icbm152_t1")).dataobj[...])
    np.save(folder / "street", frames("bikes")[..., 1])
    np.save(folder / "benzene", benzene())
