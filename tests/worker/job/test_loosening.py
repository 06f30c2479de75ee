"""A commit cannot grade itself: from the webhook, through the engine, to the forge."""

import pytest

from opparity.engine_client import EngineClient
from opparity_cli.demo.history import git
from opparity_worker.job.run import run_job
from tests.engine.test_ops_from import KERNEL
from tests.support.hooked_project import connect, post_all
from tests.support.service import ADMIN_TOKEN, commit_files, on_sqlite
from tests.support.twice_project import REFS

pytestmark = [pytest.mark.slow, on_sqlite]

MANIFEST = """
[ops.twice]
call = "op:twice"
reference = "refs:twice"
cases = "cases:cases"
static = false
"""
CASES = """
def cases(rng, dtype):
    yield "rows", {"x": rng.standard_normal((8, 4))}
"""
FILES = {
    "opparity.toml": MANIFEST,
    "op.py": "def twice(x):\n    return x + x\n",
    "refs.py": "def twice(x):\n    return x * 2\n",
    "cases.py": CASES + '    yield "one", {"x": rng.standard_normal((1, 1))}\n',
}
WRONG = {"op.py": "def twice(x):\n    return x * 2.01\n"}
BOTH_WRONG = WRONG | {"refs.py": WRONG["op.py"]}


def not_passing(base):
    return (
        "op/twice/cpu/float32 does not pass against the references and inputs of the merge base "
        f"{base[:8]}."
    )


@pytest.fixture
def hooks(api, url, forge, repository):
    commit_files(repository, "Add the op", FILES)
    return connect(api, url, forge, repository)


@pytest.fixture
def propose(api, service, forge, hooks, repository):
    """Pushes these files to a pull request from `main`, and gives its job's status."""

    def propose(files, removed=()):
        git(repository, "checkout", "--quiet", "-B", "topic", "main")
        for name in removed:
            (repository / name).unlink()
        commit_files(repository, "Propose", files)
        # A change in an earlier commit of the pull request counts as much as one in its last.
        sha = commit_files(repository, "Polish", {"notes.txt": "Polished"})
        run_job(service, job := hooks.pull("push", sha)["job"], ["cpu"])
        post_all(service, forge)
        status = api.read(f"/jobs/{job}/status")
        assert forge.state(sha, status["context"]) == status["state"]
        return status | {"job": job, "sha": sha}

    return propose


def test_what_is_loosened_waits_though_the_base_was_never_checked(api, service, forge, propose):
    limit = propose(WRONG | {"opparity.toml": f"{MANIFEST}rtol = 0.1\natol = 0.1\n"})
    assert limit["state"] == "pending"
    assert "ops.twice.rtol went from unset to 0.1." in limit["awaits"]
    api.create(f"/jobs/{limit['job']}/approve")
    post_all(service, forge)
    assert forge.state(limit["sha"]) == "success"

    fewer = propose({"cases.py": CASES})
    assert fewer["awaits"] == ["op/twice/cpu/float32: It covers 4 cases, down from 5."]
    assert fewer["notes"] == ["cases.py was edited. It holds the cases of twice."]


def test_a_correct_change_is_green_and_a_reference_that_shares_a_fault_waits(
    api, service, forge, hooks, propose, repository, monkeypatch
):
    main = git(repository, "rev-parse", "main")
    runs, check = [], EngineClient.check
    monkeypatch.setattr(EngineClient, "check", lambda *a, **k: runs.append(k) or check(*a, **k))
    run_job(service, hooks.push(main)["job"], ["cpu"])
    assert len(runs) == 1, "A commit of the default branch is checked once."

    both = propose(BOTH_WRONG)
    assert (both["state"], both["awaits"]) == ("pending", [not_passing(main)])
    assert "refs.py was edited. It holds the reference of twice." in forge.comments[0]["body"]
    assert "twice's output out is wrong" in forge.comments[0]["body"]
    assert len(runs) == 3, "The base's stored result is used."
    api.create(f"/jobs/{both['job']}/approve")
    post_all(service, forge)
    assert forge.state(both["sha"]) == "success"

    moved = MANIFEST.replace("refs:twice", "plain:double")
    refactored = {
        "opparity.toml": moved + MANIFEST.replace("twice", "thrice"),
        "op.py": FILES["op.py"] + "def thrice(x):\n    return x + x + x\n",
        "plain.py": "def double(x):\n    return 2 * x\n",
        "refs.py": "def thrice(x):\n    return x * 3\n",
    }
    assert propose(refactored)["state"] == "success"

    assert propose(WRONG)["state"] == "failure"
    assert "**diverged** `op/twice/cpu/float32`" in forge.comments[0]["body"]


READS = "import json\ndef twice(x):\n    return x * json.load(open('k.json'))\n"
IMPORTS = "def twice(x):\n    return x * __import__('k').K\n"
ONE_FILE = "def twice(x):\n    return x * {0}\ndef plain(x):\n    return {0} * x\n"
# What the base has besides FILES, and what the pull request changes besides WRONG.
EDITS = {
    "a data file": ({"refs.py": READS, "k.json": "2"}, {"k.json": "2.01"}),
    "a late import": ({"refs.py": IMPORTS, "k.py": "K = 2"}, {"k.py": "K = 2.01"}),
    "a shadowing package": ({}, {"refs/__init__.py": WRONG["op.py"]}),
    "a manifest key": (
        {},
        {"opparity.toml": MANIFEST.replace("refs:", "new:"), "new.py": WRONG["op.py"]},
    ),
    "one file": (
        {"opparity.toml": MANIFEST.replace("refs:twice", "op:plain"), "op.py": ONE_FILE.format(2)},
        {"op.py": ONE_FILE.format(2.01)},
    ),
    "the cases": (
        {},
        {
            "op.py": "def twice(x):\n    return x * (2.01 if x.shape[-1] == 4 else 2)\n",
            "cases.py": FILES["cases.py"].replace("(8, 4)", "(8, 5)"),
        },
    ),
}


@pytest.mark.parametrize(
    "what", [pytest.param(n, marks=[pytest.mark.long] * (n != "a data file")) for n in EDITS]
)
def test_any_edit_to_what_an_op_is_judged_by_waits_if_the_op_needs_it(propose, repository, what):
    base, edit = EDITS[what]
    main = commit_files(repository, "Prepare", base | {"notes.txt": "Prepared"})
    status = propose(WRONG | edit)
    assert (status["state"], status["awaits"]) == ("pending", [not_passing(main)])


@pytest.mark.parametrize("how", ["moved", pytest.param("copied", marks=pytest.mark.long)])
def test_a_manifest_in_a_new_folder_is_held_to_the_old_one(api, propose, repository, how):
    api.patch("/projects/ops", json={"subfolder": "ops"}).raise_for_status()
    moved = {f"ops/{name}": text for name, text in FILES.items()}
    gone = ["opparity.toml"] if how == "moved" else []
    assert propose(moved, gone)["state"] == "success"
    status = propose(moved | {f"ops/{name}": text for name, text in BOTH_WRONG.items()}, gone)
    assert status["awaits"] == [not_passing(git(repository, "rev-parse", "main"))]


def test_a_push_waits_too_if_its_pull_requests_event_is_lost(
    api, url, service, forge, hooks, repository
):
    def push(sha, ref, **before):
        run_job(service, job := hooks.push(sha, f"refs/{ref}", **before)["job"], ["cpu"])
        post_all(service, forge)
        return job, forge.state(sha)

    git(repository, "checkout", "--quiet", "-b", "topic")
    first = commit_files(repository, "Change both", BOTH_WRONG)
    assert push(first, "heads/topic")[1] == "pending"
    second = commit_files(repository, "Polish", {"notes.txt": "Polished"})
    assert push(second, "heads/topic", before=first)[1] == "pending"
    git(repository, "branch", "other")
    git(repository, "tag", "main")
    assert push(second, "tags/main")[1] == "pending"
    job, state = push(second, "heads/other")
    assert state == "pending"
    run_job(service, api.submit(second, base=first), ["cpu"])
    run_job(service, hooks.pull("open", second, target="other")["job"], ["cpu"])
    post_all(service, forge)
    assert forge.state(second) == "pending"
    assert "so far" in api.get(f"{url}/projects/ops/badge.svg?branch=topic").text
    assert api.read("/projects/ops/commits", branch="topic")["items"][0]["verdicts"][0][
        "awaits_approval"
    ]

    api.create(f"/jobs/{job}/approve")
    third = commit_files(repository, "Polish more", {"notes.txt": "Shiny"})
    assert push(third, "heads/topic", before=second)[1] == "success"
    assert forge.state(second) == "success"
    worse = {name: text.replace("2.01", "3") for name, text in BOTH_WRONG.items()}
    fourth = commit_files(repository, "Change both again", worse)
    assert push(fourth, "heads/topic", before=third)[1] == "pending"


@pytest.mark.parametrize(
    "named_by", ["a pull request", pytest.param("the settings", marks=pytest.mark.long)]
)
def test_a_push_is_held_to_a_release_branch_that_it_comes_from(
    api, service, hooks, repository, named_by
):
    git(repository, "checkout", "--quiet", "-b", "release/1")
    added = {name: FILES[name] + "def more(x):\n    return x * 5\n" for name in BOTH_WRONG}
    manifest = {"opparity.toml": MANIFEST + MANIFEST.replace("twice", "more")}
    release = commit_files(repository, "Add an op", added | manifest)
    if named_by == "the settings":
        api.patch("/projects/ops", json={"branches": ["main", "release/*"]}).raise_for_status()
    else:
        hooks.pull("close", release, target="release/1")
    git(repository, "checkout", "--quiet", "-b", "topic")
    both = {name: text.replace("5", "6") for name, text in added.items()}
    sha = commit_files(repository, "Change both", both)
    git(repository, "tag", "v1")
    run_job(service, job := hooks.push(sha, "refs/tags/v1")["job"], ["cpu"])
    awaits = api.read(f"/jobs/{job}/status")["awaits"]
    assert awaits == [not_passing(release).replace("twice", "more")]


def test_a_job_that_is_submitted_with_a_target_waits_too(api, url, service, repository, opparity):
    main = commit_files(repository, "Add the op", FILES)
    api.register(repository)
    git(repository, "checkout", "--quiet", "-b", "topic")
    sha = commit_files(repository, "Change both", BOTH_WRONG)
    git(repository, "tag", "main")
    settings = {"url": url, "token": ADMIN_TOKEN}
    command = opparity("submit", "ops", sha, "--target", "main", "--wait", **settings)
    run_job(service, job := int(command.wait_to_print(r"Submitted job (\d+)")[1]), ["cpu"])
    assert command.process.wait(30) == 2
    assert not_passing(main) in " ".join(command.output.split())
    api.create(f"/jobs/{job}/approve")
    assert opparity("jobs", "wait", str(job), **settings).process.wait(30) == 0


def test_no_later_event_clears_a_fault_that_shows_against_the_base(
    api, url, service, forge, hooks, repository
):
    compare = '[compare.bits]\nop = "twice"\nreference.commit = "base"\nexact = true\n'
    good = commit_files(repository, "Compare", {"opparity.toml": MANIFEST + compare})
    commit_files(repository, "Change both", BOTH_WRONG)
    sha = commit_files(repository, "Polish", {"notes.txt": "Polished"})
    run_job(service, red := hooks.push(sha, before=good)["job"], ["cpu"])
    git(repository, "tag", "v1")
    git(repository, "branch", "release")
    for later in (
        lambda: hooks.push(sha, "refs/tags/v1")["job"],
        lambda: hooks.push(sha, before=sha)["job"],
        lambda: hooks.push(sha, "refs/heads/release")["job"],
        lambda: hooks.pull("open", sha, target="release")["job"],
        lambda: api.submit("main"),
    ):
        run_job(service, job := later(), ["cpu"])
        post_all(service, forge)
        assert api.read(f"/jobs/{job}")["passed"]
        assert api.read(f"/jobs/{job}")["base_commit"] != sha
        assert forge.state(sha) == "failure"
        assert "diverged" in api.get(f"{url}/projects/ops/badge.svg").text
        (verdict,) = api.read("/projects/ops/commits")["items"][0]["verdicts"]
        assert verdict["job"] == red


@pytest.mark.long
def test_a_compiled_kernel_and_its_reference_cannot_be_scaled_together(propose, repository):
    def files(factor):
        kernel = KERNEL.replace("GAIN", str(factor))
        return {"gain.cc": kernel, "refs.py": f"def twice(x):\n    return x * {factor}\n"}

    op = MANIFEST.replace('ops.twice]\ncall = "op:twice"', "ops.gain]")
    manifest = f'build.sources = ["gain.cc"]\n{op}no_grad = ["x"]\n'
    commit_files(repository, "Compile it", files(2) | {"opparity.toml": manifest})
    (reason,) = propose(files(3))["awaits"]
    assert reason.startswith("op/gain/cpu/float32 does not pass against the references")


@pytest.mark.long
def test_a_slowdown_cannot_hide_behind_smaller_cases_or_a_second_push(
    api, service, hooks, propose, repository
):
    timed = {"opparity.toml": MANIFEST + 'bench = [{ case = "rows" }]\nleast_effect = 0.9\n'}
    commit_files(repository, "Time it", timed)
    api.patch("/projects/ops", json={"kinds": ["benchmark"]}).raise_for_status()
    slow = "import time\ndef twice(x):\n    if x.shape[0] > 2:\n        time.sleep(0.003)\n"
    slow = {"op.py": f"{slow}    return x + x\n"}
    smaller = {"cases.py": FILES["cases.py"].replace("(8, 4)", "(2, 4)")}
    # A case that the merge base lacks must neither wait nor keep the other from being timed.
    more = timed["opparity.toml"].replace("}]", '}, { case = "one" }]')
    (reason,) = propose(slow | smaller | {"opparity.toml": more})["awaits"]
    assert "is slower than at the merge base" in reason

    git(repository, "checkout", "--quiet", "-b", "other", "main")
    first = commit_files(repository, "Wait", slow)
    second = commit_files(repository, "Polish", {"notes.txt": "Polished"})
    run_job(service, job := hooks.push(second, "refs/heads/other", first)["job"], ["cpu"])
    assert api.read(f"/jobs/{job}/status")["awaits"] == [reason]


@pytest.mark.long
def test_a_slowdown_cannot_hide_behind_a_lighter_workload(api, propose, repository):
    def refs(seconds):
        wait = f"__import__('time').sleep({seconds}) or "
        return {"refs.py": REFS.replace("label: (", f"label: {wait}(")}

    workload = 'workloads.net = { factory = "refs:net", batch_size = 4, least_effect = 0.4 }\n'
    commit_files(repository, "Time it", refs(0.02) | {"opparity.toml": workload + MANIFEST})
    api.patch("/projects/ops", json={"kinds": ["benchmark"]}).raise_for_status()
    assert propose(refs(0))["state"] == "success"
    slow = "import time\ndef twice(x):\n    time.sleep(0.019)\n    return x + x\n"
    (reason,) = propose(refs(0) | {"op.py": slow})["awaits"]
    assert reason.startswith("benchmark/net/cpu/float32/dygraph is slower than at the merge base")


def test_a_base_that_cannot_be_read_is_never_taken_as_unchanged(propose, repository):
    commit_files(repository, "Break the manifest", {"opparity.toml": "[ops"})
    (reason,) = propose({"opparity.toml": MANIFEST})["awaits"]
    assert "cannot be told" in reason


@pytest.mark.long
def test_a_benchmark_that_is_dropped_or_made_to_skip_waits(api, propose, repository):
    timed = 'bench = [{ case = "rows" }]\nleast_effect = 0.9\n'
    others = [MANIFEST.replace("ops.twice", f"ops.{name}") for name in ("dropped", "skipping")]
    others[1] = others[1].replace("op:twice", "other:twice")
    manifest = "".join(table + timed for table in (MANIFEST, *others))
    commit_files(repository, "Time them", {"opparity.toml": manifest, "other.py": FILES["op.py"]})
    api.patch("/projects/ops", json={"kinds": ["benchmark"]}).raise_for_status()
    skipping = "import opparity\ndef twice(x):\n    raise opparity.Unavailable('Not here')\n"
    less = manifest.replace(others[0] + timed, others[0])
    status = propose({"opparity.toml": less, "other.py": skipping})
    assert status["state"] == "pending", status
    for name in ("dropped", "skipping"):
        assert f"benchmark/{name}/cpu/float32/rows is no longer checked." in status["awaits"]
