"""Gives every event to at most one operator with a known cost, so that nothing counts twice."""

from dataclasses import dataclass

import numpy as np

from rankscope._analysis.core.nesting import enclosing
from rankscope._analysis.kernels.hardware import convolutions, surroundings
from rankscope._analysis.kernels.hardware.costs import cost, formula_for
from rankscope._analysis.kernels.hardware.families import MATRIX_FAMILIES, operator_family
from rankscope._analysis.kernels.hardware.work import Cost
from rankscope._analysis.trace.operator_tree import OperatorTree
from rankscope._base.aten.arguments import arguments
from rankscope._pipeline.store.schema import NONE, Array, Kind


@dataclass(frozen=True)
class Signature:
    """An operator with its inputs."""

    op: str
    shapes: str
    family: str | None
    cost: Cost

    @property
    def is_matrix(self) -> bool:
        return self.family in MATRIX_FAMILIES


@dataclass(frozen=True)
class Attribution:
    signatures: list[Signature]
    signature: Array
    """For each host event that is an owner, its place in `signatures`; `NONE` for the others."""
    owner: Array
    """For each host event, the owner at or around it, or `NONE`."""
    around_matrix: Array
    """Whether an event only passes matrix work on to an owner inside it, as `linear` does."""


def attribute(view: OperatorTree) -> Attribution:
    """The outermost operator with a cost owns all that happens in it. But one that encloses its
    namesake yields to it: a DTensor's operator has the global shapes, the inner one this rank's."""
    name, parent = view.host["name"], view.host["parent"].copy()
    signatures, signature = _signatures(view)
    known = signature != NONE
    is_matrix = np.array([*(found.is_matrix for found in signatures), False])[signature]
    yields, around_matrix = np.zeros((2, len(name)), bool)
    namesake = np.full(len(name), NONE)
    inner = np.flatnonzero(known)
    outer = parent[inner]
    while (inside := outer != NONE).any():
        inner, outer = inner[inside], outer[inside]
        same = name[outer] == name[inner]
        namesake[inner[same]] = outer[same]
        yields[outer[same | (is_matrix[inner] & ~is_matrix[outer])]] = True
        around_matrix[outer[is_matrix[inner]]] = True
        outer = parent[outer]
    # The first time, a DTensor tries its operator on fake tensors before it runs it.
    nested = np.flatnonzero(is_matrix & (namesake != NONE))
    yields[nested[:-1][namesake[nested[:-1]] == namesake[nested[1:]]]] = True
    owner = enclosing(parent, known & ~yields, outermost=True)
    signature[owner != np.arange(len(name))] = NONE
    return Attribution(signatures, signature, owner, around_matrix)


def _signatures(view: OperatorTree) -> tuple[list[Signature], Array]:
    host = view.host
    places: dict[Signature, int] = {}
    has_formula = np.array([formula_for(name) is not None for name in view.names], bool)
    rows = np.flatnonzero(
        (host["kind"] == Kind.OPERATOR) & (host["detail"] != NONE) & has_formula[host["name"]]
    )
    keys = host["name"][rows].astype(np.int64) * len(view.details) + host["detail"][rows]
    order = np.argsort(keys, kind="stable")
    kernel = np.full(len(host) + 1, NONE)
    kernel[view.work["operator"]] = view.work["name"]
    signature = np.full(len(host), NONE)
    for alike in (
        np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1) if len(rows) else ()
    ):
        # Without a stride, equal records may stand for different work.
        for same in alike.reshape(-1, 1) if _lacks_settings(view, alike[0]) else [alike]:
            if found := _signature(view, same[0], kernel[same[0]]):
                signature[same] = places.setdefault(found, len(places))
    return list(places), signature


def _lacks_settings(view: OperatorTree, row: int) -> bool:
    name = view.names[view.host["name"][row]].removeprefix("aten::")
    return (name in convolutions.FORMULAS) and all(
        argument.value is None for argument in arguments(view.details[view.host["detail"][row]])
    )


def _signature(view: OperatorTree, row: int, kernel: int) -> Signature | None:
    op = str(view.names[view.host["name"][row]])
    inputs = arguments(view.details[view.host["detail"][row]])
    if any(argument.shapes for argument in inputs):
        name = view.names[kernel] if kernel != NONE else None
        found = cost(op, inputs, list_dtype=surroundings.list_dtype(view, row, name))
    elif not _lacks_settings(view, row):
        found = cost(op, inputs)
    elif "backward" in op:
        found = cost(op, inputs, gradients=surroundings.gradients(view, row))
    else:
        found = cost(op, inputs, output=surroundings.convolution_output(view, row))
    tensors = [
        list(map(list, argument.shapes)) if argument.shape is None else list(argument.shape)
        for argument in inputs
        if argument.shape is not None or argument.shapes
    ]
    return Signature(op, str(tensors), operator_family(op), found) if found else None
