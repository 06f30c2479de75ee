"""Records to upload, and ways to upload them."""

from base64 import b64encode

from opparity.records import layout
from opparity.records.events import Called, Ended, Judged, Launched, Mismatched
from opparity.records.writer import EventWriter
from opparity_cli.client.server import Server
from opparity_cli.client.uploads import Uploader
from tests.support.records import add, process
from tests.support.service import sha_of

MISMATCH = Mismatched(
    op="gelu",
    step=30,
    rank=1,
    phase="backward",
    tensor="grad x",
    summary="gelu's gradient is wrong from step 30 (rank 1, layer blocks.1).",
    layer="blocks.1",
    evidence=["/home/ada/ops/gelu.cc on gpu-7 is 1.0001 times the reference's."],
    cause="A wrong constant.",
    ratio=float("inf"),
)


def node(
    run,
    ranks=(0,),
    of=None,
    steps=range(40),
    code=0,
    commit=1,
    logs=None,
    options=(),
    **environment,
):
    """Writes a launch whose calls all agree. With `code=None`, it has not ended."""
    (folder := run / layout.new_stamp()).mkdir(parents=True)
    (folder / layout.PATCH_FILE).write_text("+hunter2")
    launch, command = EventWriter(folder), ["python", "train.py", "--key=hunter2", *options]
    facts = ("gpu-7", command, ["gelu"], environment, sha_of(commit), "main", True)
    add(launch, Launched(layout.FORMAT, "ops", run.name, 1e9, *facts))
    for rank in ranks:
        writer = process(launch, rank, of or len(ranks), steps, lambda s, r=rank: r + 1 / (s + 1))
        for step in steps:
            writer.add_scalars("activation", step, {"blocks.1/max": step + rank})
        for name, value in (logs or {}).items() if rank == 0 else ():
            writer.add_scalars("metric", steps[-1], {name: value})
        add(writer, Called("gelu", 80, True))
        add(launch, Judged(writer.folder.name, "gelu", 8, 8, 39, power={"out": 1e-6}))
    if code is not None:
        add(launch, Ended(1e9 + 60, code))
    return launch


def upload(api, run, project="ops", **options):
    url = str(api.base_url).removesuffix("/api/v1/")
    return Uploader(Server(url, api, 0, False), run, project, run.name).send(**options)


def post(api, run, *pieces, project="ops"):
    """Each piece is a path, an offset and bytes."""
    body = [{"path": p, "offset": at, "base64": b64encode(b).decode()} for p, at, b in pieces]
    return api.post(f"/projects/{project}/runs/{run}/files", json={"pieces": body})
