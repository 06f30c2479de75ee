"""Ordinary values, passed in other ways: as views, without optional inputs, or in static mode."""

from collections.abc import Iterator

from opparity.cases.recipe import Axes, Recipe, is_weight, size_key
from opparity.spec.manifest import LEADING_SIZES, OpSpec

_MOST_OUTPUTS = 4
NO_VIEWS = "If no model passes the op a view, set `views = false`."
NO_STATIC_MODE = "If no model runs the op in static mode, set `static = false`."
KNOWN_SIZES = "If static programs always know this size, list only the others in `dynamic_sizes`."
_FROZEN_INPUTS = "The other inputs have `stop_gradient` set, as data and frozen weights do."


def recipes(axes: Axes) -> Iterator[Recipe]:
    if axes.op.views:
        yield Recipe("an offset view", layout="offset", remedy=NO_VIEWS)
        name = "an offset view of whole vectors"
        yield Recipe(name, layout="offset", other_sizes=(32, 4, 2), remedy=NO_VIEWS)
        yield Recipe("a strided view", layout="strided", remedy=NO_VIEWS)
    yield Recipe("large incoming gradients", gain=1e3)
    yield Recipe("small incoming gradients", gain=1e-6)
    optional = sorted(name for name, spec in axes.inputs.items() if spec.optional)
    for name in optional:
        yield Recipe(
            f"a call without {name}",
            omit=frozenset([name]),
            every_attribute=True,
            remedy=f"If the op always needs {name}, take `optional` from that input.",
        )
    if len(optional) > 1:
        yield Recipe("a call without its optional inputs", omit=frozenset(optional))
    tensors = sum(spec.count or 1 for spec in axes.inputs.values())
    for position in range(tensors if tensors > 1 else 0):
        yield Recipe("one input's gradient alone", only_gradient=position, remedy=_FROZEN_INPUTS)
    yield from unused_outputs(axes.op, "a call")
    if axes.op.static:
        yield from _static(axes, optional)
        yield from _unknown_sizes(axes)


def unused_outputs(op: OpSpec, name: str) -> Iterator[Recipe]:
    """Yields a call for each output that the loss may leave unused."""
    remedy = (
        "Paddle passes an undefined tensor as an unused output's gradient. If every model uses "
        "all the outputs, set `unused_outputs = false`."
    )
    for position in range(_MOST_OUTPUTS if op.unused_outputs else 0):
        yield Recipe(f"{name} with an unused output", unused_output=position, remedy=remedy)


def _static(axes: Axes, optional: list[str]) -> Iterator[Recipe]:
    if optional:
        name = "a call without its optional inputs in static mode"
        # Paddle's static backward cannot leave out an absent input's gradient, whatever the op.
        yield Recipe(name, omit=frozenset(optional), static=True, lenient=True)
    name = "ordinary values in static mode"
    yield Recipe(name, static=True, every_attribute=True, remedy=NO_STATIC_MODE)
    yield Recipe(
        "other sizes in static mode",
        static=True,
        leading=axes.leading_counts[-1],
        other_sizes=(4, 6, 2, 3),
        remedy=NO_STATIC_MODE,
    )


def _unknown_sizes(axes: Axes) -> Iterator[Recipe]:
    """Yields static programs in which one size is -1, as a batch's or a sequence's is on export."""
    listed, batch = axes.op.dynamic_sizes, axes.batch()
    chosen = [axis for axis in axes.free() if size_key(axis) in (listed or ())]
    varying = _varying(axes) if listed is None else chosen
    leading = tuple(axis for axis in varying if size_key(axis) == LEADING_SIZES and axis != batch)
    alone = sorted((axis for axis in varying if axis not in leading), key=lambda a: a != batch)
    for unknown in filter(None, [*((axis,) for axis in alone), leading]):
        what = "leading size" if size_key(unknown[0]) == LEADING_SIZES else f"size {unknown[0]}"
        yield Recipe(
            f"an unknown {what} in static mode",
            static=True,
            unknown=unknown,
            every_attribute=True,
            may_refuse=listed is None and unknown != (batch,),
            remedy=KNOWN_SIZES,
        )


def _varying(axes: Axes) -> list[str]:
    """Lists the axes that no weight fixes."""
    data = axes.data()
    main = [spec.shape[1:] for spec in data.values()][:1]
    fixed: set[int | str] = set()
    for name, spec in axes.inputs.items():
        if is_weight(name) and name not in data:
            fixed.update(spec.shape)
        elif name not in data and name not in axes.op.no_grad:
            # A second list of rows, as a concatenation has, may be of any length too.
            fixed.update(spec.shape[1:] if [spec.shape[1:]] == main else spec.shape)
    return [axis for axis in axes.free() if axis not in fixed or axis == axes.batch()]
