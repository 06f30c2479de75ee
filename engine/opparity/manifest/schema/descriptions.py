"""What an editor and the manual say of each key of the manifest.

A test fails if one is missing or left over. Run scripts/write_reference.py after a change.
"""

from opparity.spec import manifest

_DEVICES = "Where it can run. Elsewhere it is skipped."
_LEAST_EFFECT = "The smallest change of speed that a benchmark counts: 0.05 is 5%."
_TRAINING = {
    "factory": '"module:function" that takes `ops` and returns a Workload.',
    "batch_size": "Samples in a step, for each rank.",
    "ranks": "Processes, in the modes that can have several. By default, the mode's number.",
    "flags": "Paddle's FLAGS_*, set before it is imported.",
    "accumulate": "Splits each batch into this many parts, and sums their gradients.",
    "recompute": "Recomputes activations in the backward pass: true, or the names of layers.",
    "amp": "Trains with automatic mixed precision in this dtype.",
}

DESCRIPTIONS: dict[type, dict[str, str]] = {
    manifest.Manifest: {
        "build": "What to compile. Leave it out if every op is a Python `call`.",
        "pythonpath": "Folders to import from, after the manifest's own and before installed code.",
        "ops": "Each op under test, by its PD_BUILD_OP name unless it has a `call`.",
        "workloads": "Models to train with the ops and with their references.",
        "compare": "Two ways to run a workload or an op that must agree.",
        "known": "Old faults, which stay in the report and do not fail it.",
    },
    manifest.LibrarySpec: {
        "sources": "Paths or globs of .cc, .cpp, .cxx and .cu files.",
        "setup": "In place of `sources`: your script that calls cpp_extension.setup.",
        "include_dirs": "Folders to search for headers.",
        "cxx_flags": "More flags for the C++ compiler, one argument an entry.",
        "nvcc_flags": "More flags for nvcc, one argument an entry.",
        "link_flags": "More flags for the linker, one argument an entry.",
        "cuda_macros": "Macros that guard your CUDA code, defined only in a build for the GPU.",
        "module": "The name under which your Python imports or loads the fresh build.",
        "env": "Environment variables for the setup script.",
    },
    manifest.BuildSpec: {
        "libraries": "Several libraries, each under its import name.",
        "pythonpath": "The same as `pythonpath` at the top of the manifest.",
    },
    manifest.Limit: {
        "exact": "Demands the reference's bits.",
        "rtol": "With `atol`, a relative tolerance in place of the computed one.",
        "atol": "With `rtol`, an absolute tolerance in place of the computed one.",
    },
    manifest.OpSpec: {
        "reference": '"module:function" that the op must agree with. It is called like the op.',
        "call": '"module:function" to test in place of the compiled op.',
        "inputs": "The shape of each tensor input, for generated cases.",
        "cases": 'In place of `inputs`: "module:function" from (rng, dtype) to (name, arguments).',
        "sizes": 'Bounds on the named sizes of `inputs`. `sizes."..."` bounds each leading one.',
        "attrs": "One value for each attribute. A list is a vector.",
        "sweep": "Several values to try for an attribute.",
        "dtypes": "One op check for each.",
        "huge": "Those of `dtypes` in which to try a tensor of over 2^31 elements too.",
        "devices": _DEVICES,
        "bench": "The shapes, attributes or cases to time.",
        "no_grad": "Floating-point inputs that have no gradient.",
        "in_place": "Inputs that the op changes. A compiled op's SetInplaceMap counts already.",
        "outputs": "Settings for single outputs, by name.",
        "compare": '"module:function" that judges outputs where several answers are right.',
        "ties": "false leaves out zeros, ties and nearly equal values, and keeps all distinct.",
        "repeatable": "false lets repeated calls differ by rounding, as atomics make them.",
        "nonfinite": "true makes a difference on NaN or infinite inputs a fault, not a note.",
        "static": "false leaves static mode out of the op check.",
        "dynamic_sizes": "The sizes that static mode may give as -1. By default, all but weights'.",
        "views": "false leaves out offset and strided views, which the op is never given.",
        "unused_outputs": "false says that every output always gets a gradient.",
        "double_grad": "Whether to check double gradients. By default, if they are registered.",
        "least_effect": _LEAST_EFFECT,
        "timeout": "Seconds that one call may take. By default, 30 in an op check.",
    },
    manifest.InputSpec: {
        "shape": 'Numbers and names. Inputs share a named size, and "..." is any leading sizes.',
        "dtype": "A fixed type. By default, the check's.",
        "min": "The least value, inclusive. Without it, most integers are at least 0.",
        "max": "The greatest value, inclusive. Without it, most integers are at most 9.",
        "below": "Makes indices: integers less than this named size.",
        "offsets": "Makes a CSR pointer, which divides this named size into segments.",
        "sorted": "The values rise along the last axis.",
        "optional": "The input is also tried as None.",
        "count": "The input is a list of this many tensors.",
    },
    manifest.SizeSpec: {
        "min": "The least size. 1 says that the op is never given an empty tensor.",
        "max": "The greatest size.",
        "multiple_of": "Every size is a multiple of this.",
    },
    manifest.OutputSpec: {
        "ignore": "The output is not compared, and the reference need not return it.",
        "no_grad": "No gradient comes back through this output.",
    },
    manifest.WorkloadSpec: _TRAINING
    | {
        "script": "In place of `factory`: Python's arguments for your own training script.",
        "modes": "How Paddle runs it. One training check for each.",
        "steps": "Steps to train for. Training cycles through data that is shorter.",
        "dtypes": "One training check for each, in each mode.",
        "devices": _DEVICES,
        "timeout": "Seconds without progress before a run counts as hung.",
        "capture": '"full" keeps the losses and activations of every step.',
        "layers": 'Layers whose outputs are compared and captured too, as in "blocks.*".',
        "least_effect": _LEAST_EFFECT,
        "metrics": "Metrics to measure, or to hold to a limit across commits, by name.",
    },
    manifest.MetricSpec: {
        "limit": "How much worse than at the base commit it may be, as an absolute amount.",
        "better": "Which way it improves, if its name does not say.",
    },
    manifest.SideSpec: _TRAINING
    | {
        "ops": 'By default "custom". "reference" calls each op\'s reference in its place.',
        "factory": "Another model, loss or optimizer than the workload's.",
        "mode": 'By default "dygraph". An op alone runs in "dygraph" or "static".',
        "device": "By default, the run's. A GPU side is skipped in a run for the CPU.",
        "dtype": "By default, the subject's first.",
        "threads": "Threads for Paddle's math libraries. By default, 1.",
        "runtime": "Another Paddle, by the name that OPPARITY_RUNTIMES or --runtime gives it.",
        "commit": '"base", or a branch, tag or SHA, whose manifest, sources and Python are used.',
        "stream": "Runs on a CUDA stream other than the default.",
    },
    manifest.CompareSpec: {
        "workload": "The workload to run on both sides.",
        "op": "In place of `workload`: the op to run on both sides.",
        "reference": "The settings of the side that is trusted.",
        "candidate": "The settings of the side under test.",
        "steps": "By default, the workload's. With 0, the models are only evaluated.",
        "devices": _DEVICES,
        "exact": "Demands the same bits.",
        "metric": '"accuracy", "loss" or "module:function", to judge in place of the tensors.',
        "limit": "How much worse the metric may be, as an absolute amount.",
        "better": "Which way your own metric improves. Without it, a change either way counts.",
    },
    manifest.KnownSpec: {
        "check": "A check's id, or a pattern whose * crosses slashes.",
        "reason": "Why the fault is tolerated, or where it is tracked. Every report shows it.",
        "verdict": 'The fault\'s verdict. By default "diverged", or "slower" for a benchmark.',
        "match": 'Text that the check\'s summary must hold. Only "slower" needs none.',
    },
}
