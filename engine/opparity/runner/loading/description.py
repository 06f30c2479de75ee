"""Performs a DescribeTask: loads the libraries ahead of any check, and lists what they hold."""

import contextlib

import numpy as np
import paddle

from opparity.protocol.results import Description
from opparity.protocol.tasks import DescribeTask
from opparity.runner import heartbeat
from opparity.runner.backend import compat
from opparity.runner.loading.libraries import Libraries
from opparity.runner.loading.operators import import_named
from opparity.runner.rank_context import RankContext


def describe_libraries(task: DescribeTask, rank_context: RankContext) -> Description:
    heartbeat.advance("load", side="candidate")
    context = task.context
    libraries = Libraries(context, "candidate", rank_context.folder, verify=True)
    if context.ops is None and context.manifest.build is None:
        # A wrapper's module may call `load`. If it raises, the op's own checks say so.
        for call in filter(None, (op.call for op in context.manifest.ops.values())):
            heartbeat.advance("load", side="candidate")
            with contextlib.suppress(Exception):
                import_named("", call)
    return Description(
        paddle=paddle.__version__,
        numpy=np.__version__,
        signatures=compat.signatures(sorted(libraries.ops)),
        functions=sorted(libraries.functions),
        protos=[compat.op_protos(libraries.ops_of[each.path]) for each in context.libraries],
    )
