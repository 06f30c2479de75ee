import codecs

import pytest

from opparity.errors import SetupError
from opparity.manifest.loader import load_manifest
from tests.support.manifests import COMPARE, EVERY_CONTRACT_KEY, OP, WORKLOAD, load
from tests.support.paths import KERNELS


def test_every_key_of_the_contract_is_read(tmp_path):
    manifest = load(tmp_path, EVERY_CONTRACT_KEY)
    op = manifest.ops["my_rms_norm"]
    assert op.inputs["x"].shape == ["...", "d"]
    assert (op.attrs, op.sweep) == ({"eps": 1e-5, "axes": [0, 1]}, {"scale": [1.0, 2.0]})
    assert manifest.ops["segment_csr"].dtypes == ["float32"]
    assert manifest.workloads["mlp"].modes == ["dygraph", "static", "fleet"]


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
    ],
    ids=["bom", "crlf", "cr"],
)
def test_a_manifest_means_the_same_however_it_was_saved(tmp_path, encode):
    assert load(tmp_path, encode((KERNELS / "opparity.toml").read_text())) == load_manifest(KERNELS)


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("gbk", 2)])
def test_a_manifest_in_another_encoding_is_refused_with_its_line(tmp_path, encoding, line):
    with pytest.raises(SetupError, match=f"line {line} is not UTF-8. Save the file as UTF-8"):
        load(tmp_path, f"# ops\n# 算子\n{OP}".encode(encoding))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (OP + "refrence = 1", "ops.f.refrence: unknown key. Did you mean `reference`?"),
        (OP + "[workload.w]", "workload: unknown key. Did you mean `workloads`?"),
        (
            OP + 'inputs.x = { shape = [1], dtpye = "bool" }',
            "ops.f.inputs.x.dtpye: unknown key. Did",
        ),
        (OP.replace("sources", "source"), "build.source: unknown key. Did you mean `sources`?"),
        (WORKLOAD + 'steps = "10"', 'workloads.w.steps: expected a whole number, found "10".'),
        (WORKLOAD + "steps = true", "workloads.w.steps: expected a whole number, found true."),
        (WORKLOAD + "steps = 0", "workloads.w.steps: expected a number above 0, found 0."),
        (WORKLOAD + "steps = 2_000_000", "workloads.w.steps: expected at most 1,000,000"),
        (WORKLOAD + 'modes = "fleet"', 'workloads.w.modes: expected a list, found "fleet".'),
        (WORKLOAD + 'modes = ["flet"]', 'workloads.w.modes[0]: expected "dygraph", "static",'),
        (WORKLOAD + "modes = []", "workloads.w.modes: expected at least one, since no"),
        (WORKLOAD + 'modes = ["fleet", "fleet"]', "workloads.w.modes: an entry is repeated."),
        (WORKLOAD.replace("workloads.w", 'workloads."a/b"'), "workloads.a/b: use only letters"),
        (OP.replace("refs:f", "refs.f"), 'ops.f.reference: expected "module:name", found "refs.f"'),
        (OP + 'call = "refs:f"', "ops.f.reference: is the same as `call`"),
        (OP + "inputs.x = [1.5]", 'ops.f.inputs.x.shape[0]: expected a size, a name or "..."'),
        (OP + 'inputs.x = ["d", "..."]', 'ops.f.inputs.x: "..." stands for the leading sizes'),
        (OP + 'inputs.x = ["d"]\nsizes.e.max = 3', "ops.f.sizes.e: no input has this size."),
        (OP + 'inputs.x = ["d"]\ncases = "a:b"', "ops.f.cases: give either `inputs` or `cases`"),
        (OP + 'inputs.x = ["d"]\nattrs.X = 1', "ops.f: the argument `X` is given twice."),
        (OP + "rtol = 1e-3", "ops.f: set `rtol` and `atol` together."),
        (OP + "rtol = inf\natol = 0", "ops.f: `rtol` and `atol` must be finite"),
        ('[ops.f]\nreference = "refs:f"', "ops.f: needs either `call` or a [build] table"),
        ("", "ops: name at least one op"),
        (OP.replace("[ops", 'setup = "setup.py"\n[ops'), "build.setup: the script names"),
        (WORKLOAD + "ranks = 2", "workloads.w.ranks: none of its modes has several."),
        (WORKLOAD + "accumulate = 5", "workloads.w.accumulate: it must divide the batch size"),
        (WORKLOAD + 'modes = ["static"]\nrecompute = true', "workloads.w.recompute: the mode"),
        (WORKLOAD + "flags.onednn = true", "workloads.w.flags.onednn: expected one of Paddle's"),
        (WORKLOAD + "[compare.c]", "compare.c: name either a `workload` or an `op`"),
        (WORKLOAD + '[compare.c]\nworkload = "ww"', "compare.c.workload: there is none such."),
        (WORKLOAD + '[compare.c]\nop = "f"', "compare.c.op: give ops.f `inputs` or `cases`"),
        (COMPARE, "compare.c: its sides are the same."),
        (COMPARE + 'candidate.device = "gpu"', "compare.c: no run would check it"),
        (
            COMPARE + "candidate.mdoe = 1",
            "compare.c.candidate.mdoe: unknown key. Did you mean `mode`",
        ),
        (COMPARE + "candidate.ranks = 2", "compare.c.candidate.ranks: the mode dygraph has one."),
        (COMPARE + 'reference.commit = "--all"', "compare.c.reference.commit: expected"),
        (COMPARE + 'metric = "accuracy"', "compare.c: set `metric` and `limit` together."),
        (COMPARE + 'metric = "top5"\nlimit = 0.1', 'compare.c.metric: expected "accuracy"'),
        (
            COMPARE + "reference.batch_size = 8\ncandidate.batch_size = 4",
            "compare.c: its sides would take 8 and 4 samples a step.",
        ),
    ],
)
def test_a_fault_names_the_file_the_key_and_what_was_expected(tmp_path, content, message):
    with pytest.raises(SetupError) as error:
        load(tmp_path, content)
    assert f"opparity.toml: {message}" in str(error.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[build]\nsources = [a.cc]", r"opparity.toml is not valid TOML: .*line 2"),
        (b"\n# caf\xe9", "opparity.toml: line 2 is not UTF-8"),
        ("[build]\nsources =\xa0[]", "line 2.*no-break space"),
        ("```toml\n[build]\n```", "line 1.*Markdown's"),
        ("[build]\nsetup = \u201csetup.py\u201d", "line 2.*curly quotes"),
        (b"#" * (2 << 20), "larger than 1 MiB"),
    ],
    ids=["syntax", "encoding", "pasted", "fenced", "curly", "size"],
)
def test_a_file_that_cannot_be_parsed_says_where(tmp_path, content, message):
    with pytest.raises(SetupError, match=message):
        load(tmp_path, content)


def test_a_missing_manifest_says_where_to_put_one(tmp_path):
    with pytest.raises(SetupError, match=r"no opparity\.toml .* root of the repository"):
        load_manifest(tmp_path)
