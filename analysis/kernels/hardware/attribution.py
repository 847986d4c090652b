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


def attribute(tree: OperatorTree) -> Attribution:
    """Give each event to the outermost operator with a cost that is at or around it."""
    # One that encloses its namesake yields to it: a DTensor's operator has the global shapes, and
    # the inner one this rank's.
    name, parent = tree.host["name"], tree.host["parent"].copy()
    signatures, signature = _signatures(tree)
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


def _signatures(tree: OperatorTree) -> tuple[list[Signature], Array]:
    host = tree.host
    places: dict[Signature, int] = {}
    has_formula = np.array([formula_for(name) is not None for name in tree.names], bool)
    rows = np.flatnonzero(
        (host["kind"] == Kind.OPERATOR) & (host["detail"] != NONE) & has_formula[host["name"]]
    )
    keys = host["name"][rows].astype(np.int64) * len(tree.details) + host["detail"][rows]
    order = np.argsort(keys, kind="stable")
    kernel = np.full(len(host) + 1, NONE)
    kernel[tree.work["operator"]] = tree.work["name"]
    signature = np.full(len(host), NONE)
    groups = np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1)
    for alike in filter(len, groups):
        # Without a stride, equal records may stand for different work.
        for same in alike.reshape(-1, 1) if _lacks_settings(tree, alike[0]) else [alike]:
            if found := _signature(tree, same[0], kernel[same[0]]):
                signature[same] = places.setdefault(found, len(places))
    return list(places), signature


def _lacks_settings(tree: OperatorTree, row: int) -> bool:
    name = tree.names[tree.host["name"][row]].removeprefix("aten::")
    return (name in convolutions.FORMULAS) and all(
        argument.value is None for argument in arguments(tree.details[tree.host["detail"][row]])
    )


def _signature(tree: OperatorTree, row: int, kernel: int) -> Signature | None:
    op = str(tree.names[tree.host["name"][row]])
    inputs = arguments(tree.details[tree.host["detail"][row]])
    if any(argument.shapes for argument in inputs):
        name = tree.names[kernel] if kernel != NONE else None
        found = cost(op, inputs, list_dtype=surroundings.list_dtype(tree, row, name))
    elif not _lacks_settings(tree, row):
        found = cost(op, inputs)
    elif "backward" in op:
        found = cost(op, inputs, gradients=surroundings.gradients(tree, row))
    else:
        found = cost(op, inputs, output=surroundings.convolution_output(tree, row))
    tensors = [
        list(map(list, argument.shapes)) if argument.shape is None else list(argument.shape)
        for argument in inputs
        if argument.shape is not None or argument.shapes
    ]
    return Signature(op, str(tensors), operator_family(op), found) if found else None
