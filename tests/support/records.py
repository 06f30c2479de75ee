"""Writes records as `opparity record` would, without training anything."""

from opparity.records import layout
from opparity.records.events import Began, Launched
from opparity.records.reader import FolderFiles, Record
from opparity.records.writer import EventWriter, ProcessWriter


def launch(run, ops=("gelu",), command="x", **environment):
    folder = run / layout.new_stamp()
    folder.mkdir(parents=True)
    writer = EventWriter(folder)
    words = command.split()
    writer.add(Launched(layout.FORMAT, "p", run.name, 0, "node", words, list(ops), environment))
    writer.close()
    return writer


def process(of_launch, rank=0, ranks=1, steps=(), loss=float, tensors=lambda step: {"x": step}):
    writer = ProcessWriter(of_launch.folder, rank)
    writer.add(Began(0, ranks, {}))
    for step in steps:
        digests = tensors(step)
        fingerprint = layout.step_fingerprint([], digests.values()) if digests else 0
        writer.add_step(step, 0.1, loss(step), 1.0, 0, fingerprint, digests)
    writer.close()
    return writer


def add(writer, *events):
    for event in events:
        writer.add(event)
    writer.close()


def opened(run):
    return Record(FolderFiles(run))
