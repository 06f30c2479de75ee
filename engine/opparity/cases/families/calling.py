"""Ordinary values, passed in other ways: as views, without optional inputs, or in static mode."""

from collections.abc import Iterator

from opparity.cases.recipe import Axes, Recipe


def recipes(axes: Axes) -> Iterator[Recipe]:
    yield Recipe("an offset view", layout="offset")
    yield Recipe("an offset view of whole vectors", layout="offset", other_sizes=(32, 4, 2))
    yield Recipe("a strided view", layout="strided")
    yield Recipe("large incoming gradients", gain=1e3)
    yield Recipe("small incoming gradients", gain=1e-6)
    optional = sorted(name for name, spec in axes.inputs.items() if spec.optional)
    for name in optional:
        yield Recipe(f"a call without {name}", omit=frozenset([name]), every_attribute=True)
    if len(optional) > 1:
        yield Recipe("a call without its optional inputs", omit=frozenset(optional))
    tensors = sum(spec.count or 1 for spec in axes.inputs.values())
    for position in range(tensors if tensors > 1 else 0):
        yield Recipe("one input's gradient alone", only_gradient=position)
    for position in range(2):
        yield Recipe("a call with an unused output", unused_output=position, lenient=True)
    if axes.op.static and optional:
        name = "a call without its optional inputs in static mode"
        # Paddle's static backward cannot leave out an absent input's gradient, whatever the op.
        yield Recipe(name, omit=frozenset(optional), static=True, lenient=True)
    if axes.op.static:
        yield Recipe("ordinary values in static mode", static=True, every_attribute=True)
        yield Recipe(
            "other sizes in static mode",
            static=True,
            leading=axes.leading_counts[-1],
            other_sizes=(4, 6, 2, 3),
        )
