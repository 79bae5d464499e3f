"""Write made-up fluorescence data as long tables: eem.csv, and new.csv with further samples.

Three dyes are mixed in each sample. Readings near Rayleigh scatter are left out, and one sample
is spoiled by a ridge of Raman-like scatter.
"""

import csv

import numpy as np

EMISSION, EXCITATION = np.arange(280, 481, 4.0), np.arange(230, 311, 4.0)
DYES = [(305, 14, 270, 14), (350, 24, 282, 17), (410, 30, 255, 18)]  # peaks and widths, in nm
NOISE, SPOILED = 0.01, "S07"


def band(wavelengths, peak, width):
    return np.exp(-0.5 * ((wavelengths - peak) / width) ** 2)


def write(path, amounts, rng):
    em, ex = np.meshgrid(EMISSION, EXCITATION, indexing="ij")
    spectra = np.array([band(em, *dye[:2]) * band(ex, *dye[2:]) for dye in DYES])
    clear = (em > ex + 10) & (np.abs(em - 2 * ex) > 10)
    with open(path, "w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["sample", "emission (nm)", "excitation (nm)", "intensity"])
        for name, mixture in amounts.items():
            signal = np.tensordot(mixture, spectra, 1) + rng.normal(0, NOISE, em.shape)
            if name == SPOILED:
                signal += 0.12 * band(em - ex, 90, 6)
            readings = zip(em[clear], ex[clear], signal[clear].round(4), strict=True)
            table.writerows([name, *reading] for reading in readings)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    write("eem.csv", {f"S{n:02}": rng.uniform(0.1, 1, 3) for n in range(1, 19)}, rng)
    write("new.csv", {"A": [1, 0, 0], "B": [0, 0.5, 0.5], "C": [0.2, 0.4, 0.8]}, rng)
