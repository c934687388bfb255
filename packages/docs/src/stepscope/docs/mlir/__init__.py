"""Turns the Markdown that `mlir-tblgen` writes into pages whose contents can be cited."""

from stepscope.docs.mlir._setup import setup

__all__ = ["setup"]
