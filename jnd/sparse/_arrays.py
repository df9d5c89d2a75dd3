"""The sparse array classes."""

from __future__ import annotations

import dataclasses
from typing import Any, ClassVar, Self

import jax

from jnd._core import StorageType
from jnd._dtypes import DType
from jnd._jax import is_eager
from jnd._ndarray import NDArray, register
from jnd.sparse._sealing import seal, unseal
from jnd_sparse.formats import CSR, RowSparse, RowTerms


class BaseSparseNDArray(NDArray):
    """What the two sparse storage types share."""

    __slots__ = ()

    @classmethod
    def _hold(cls, value: Any) -> Any:
        return super()._hold(seal(value))

    @property
    def _parts(self) -> Any:
        """The engine's format, with plain integer indices."""
        return unseal(self._value)

    def _with_values(self, values: jax.Array) -> Self:
        """The same pattern around other values, one for each slot of the capacity."""
        array = object.__new__(type(self))
        array._value = dataclasses.replace(self._value, data=values)
        return array

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        dtype: DType = self._value.data.dtype
        return dtype


class CSRNDArray(BaseSparseNDArray):
    """A matrix that stores only some entries, row by row."""

    __slots__ = ()
    stype: ClassVar[StorageType] = "csr"


class RowSparseNDArray(BaseSparseNDArray):
    """An array that stores only some of its rows."""

    __slots__ = ("_terms",)
    stype: ClassVar[StorageType] = "row_sparse"
    _terms: RowTerms

    def _with_terms(self, terms: RowTerms) -> Self:
        """Remember what a new gradient was summed from.

        An update in the same compiled function works from the terms in one kernel, and XLA then
        drops the sum. The terms are no part of the pytree, so they do not outlive that function.
        """
        if not is_eager():
            self._terms = terms
        return self

    @property
    def _gradient(self) -> RowSparse | RowTerms:
        """The cheapest form to update a table with."""
        return getattr(self, "_terms", None) or self._parts


register(CSRNDArray, CSR)
register(RowSparseNDArray, RowSparse)
