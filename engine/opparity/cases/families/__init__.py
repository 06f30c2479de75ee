"""The families of generated inputs. A family is a function from an op's `Axes` to `Recipe`s.

To add one, write a module like `ordinary.py` and add its function to FAMILIES. Add it at the end,
since a case's random values depend on its position. A recipe's name appears in the summaries that
users' [[known]] entries match, so do not reword an existing one.
"""

from collections.abc import Callable, Iterator

from opparity.cases.families import (
    calling,
    confident,
    integer_ranges,
    labels,
    magnitudes,
    masks,
    ordinary,
    segments,
    sizes,
    special,
    state,
)
from opparity.cases.recipe import Axes, Recipe

# Plain and small ones first, so that a fault is reported on the simplest case that shows it.
FAMILIES: list[Callable[[Axes], Iterator[Recipe]]] = [
    ordinary.recipes,
    calling.recipes,
    special.recipes,
    segments.recipes,
    magnitudes.recipes,
    sizes.recipes,
    special.nonfinite_recipes,
    special.rare_recipes,
    segments.partial_recipes,
    confident.recipes,
    masks.recipes,
    labels.recipes,
    integer_ranges.recipes,
    sizes.several_large,
]
# These follow even a device's own, since an attribute that the op never expected may derail it.
LAST_FAMILIES: list[Callable[[Axes], Iterator[Recipe]]] = [state.recipes]
