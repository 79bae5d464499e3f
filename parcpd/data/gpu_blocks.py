"""Blocks whose entries are on a GPU. What they return is there too."""

from __future__ import annotations

from collections.abc import Sequence

from parcpd.base.types import Array
from parcpd.data.blocks import DenseBlock, TiledBlock
from parcpd.kernels.gpu.gpu_model import gpu_residual_squares
from parcpd.kernels.gpu.gpu_tree import GpuTree


class GpuBlock(DenseBlock):
    tree_type = GpuTree

    def residual_squares(self, weights: Array, factors: Sequence[Array], scale: float) -> float:
        return gpu_residual_squares(self.array, (weights, factors), scale)


class TiledGpuBlock(TiledBlock):
    tree_type = GpuTree
