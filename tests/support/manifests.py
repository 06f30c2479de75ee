"""Small manifests to build on, and a way to load one from text."""

from opparity.manifest.loader import load_manifest

OP = '[build]\nsources = ["a.cc"]\n[ops.f]\nreference = "refs:f"\n'
WORKLOAD = OP + '[workloads.w]\nfactory = "models:w"\n'
COMPARE = WORKLOAD + '[compare.c]\nworkload = "w"\n'
EVERY_CONTRACT_KEY = """
[build]
sources = ["ops/*.cc", "ops/*.cu"]
include_dirs = []
cxx_flags = ["-O2"]
nvcc_flags = []
link_flags = []

[ops.my_rms_norm]
reference = "refs:rms_norm"
inputs = { x = ["...", "d"], w = ["d"] }
attrs = { eps = 1e-5, axes = [0, 1] }
sweep = { scale = [1.0, 2.0] }
dtypes = ["float32", "float64"]
devices = ["cpu", "gpu"]
bench = [{ x = [4096, 1024], w = [1024] }]

[ops.segment_csr]
call = "my_package:segment_csr"
reference = "refs:segment_csr"
cases = "refs:csr_cases"

[workloads.mlp]
factory = "models:mlp"
modes = ["dygraph", "static", "fleet"]
steps = 100
batch_size = 32
devices = ["cpu"]
"""


def load(folder, content):
    (folder / "opparity.toml").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return load_manifest(folder)
