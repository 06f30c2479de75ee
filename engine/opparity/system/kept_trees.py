"""Keeps exported commits from one job to the next, so that git has only to write what differs.

It is sound only while no commit's code can write to a tree, as in a sandbox or under a layer.
"""

import contextlib
import os
import shutil
import threading
from collections.abc import Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from opparity.system.cleanup.guard import temporary_folder
from opparity.system.holders import Holders
from opparity.system.processes import run_program

_MOST_TREES = 64
# Together they take at most this share of the room that is left on their disk.
_SHARE_OF_ROOM = 0.25
_LINKING_SECONDS = 600


class Checkout:
    """A tree's `files`, with git's `index` of them. Only trees of one `source` replace each other.

    `commit` is None until it has files. `size` is about the bytes that they take on the disk.
    """

    def __init__(self, source: Hashable) -> None:
        self.source = source
        self.commit: str | None = None
        self.size = 0
        self._stack = contextlib.ExitStack()
        self._folder = self._stack.enter_context(temporary_folder("tree-"))
        self.files, self.index = self._folder / "files", self._folder / "index"

    def remove(self) -> None:
        self._stack.close()


class KeptTrees:
    """The pool lends its trees to scratch folders, and takes them back when those end."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders = Holders(self.make_room)
        # The one that was used last is last.
        self._idle: list[Checkout] = []
        self._lent: dict[Path, Checkout] = {}
        self._scratch_folders: set[Path] = set()
        self._remover = ThreadPoolExecutor(1, "tree_remover")

    def held(self) -> contextlib.AbstractContextManager[None]:
        """Keeps trees during the block. They are removed when the last holder leaves."""
        return self._holders.held()

    @contextlib.contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        """Gives a temporary folder. Trees that are exported into it are kept, and not removed."""
        with temporary_folder() as folder:
            with self._lock:
                self._scratch_folders.add(folder)
            try:
                yield folder
            finally:
                with self._lock:
                    self._scratch_folders.remove(folder)
                self.take_back(folder)

    @contextlib.contextmanager
    def filling(self, tree: Path, source: Hashable, commit: str, size: int) -> Iterator[Checkout]:
        """Moves a kept tree, if there is one, to the empty folder `tree`.

        The block must then make that exactly the commit, with the checkout's index.
        """
        with self._lock:
            is_wanted = self._holders and any(map(tree.is_relative_to, self._scratch_folders))
            kept = self._move_to(tree, source, commit) if is_wanted else None
        checkout = kept or Checkout(source)
        try:
            yield checkout
        except BaseException:
            checkout.remove()
            if kept:
                # A job goes on without a submodule, and must not find another commit's files there.
                shutil.rmtree(tree)
                tree.mkdir()
            raise
        if not is_wanted:
            checkout.remove()
            return
        checkout.commit, checkout.size = commit, size
        if not kept:
            self._add_twin(checkout, tree)
        with self._lock:
            self._lent[tree] = checkout

    def take_back(self, folder: Path) -> None:
        """Takes the trees out of a folder, for the next export."""
        with self._lock:
            # A submodule goes before its parent.
            for tree in sorted((t for t in self._lent if t.is_relative_to(folder)), reverse=True):
                self._idle.append(checkout := self._lent.pop(tree))
                with contextlib.suppress(OSError):
                    tree.rename(checkout.files)
            self._trim()

    def make_room(self) -> None:
        """Removes the trees for which there is no room, and returns when they are gone."""
        with self._lock:
            self._trim()
        self._remover.submit(lambda: None).result()

    def _move_to(self, tree: Path, source: Hashable, commit: str) -> Checkout | None:
        fitting = [each for each in reversed(self._idle) if each.source == source]
        for checkout in sorted(fitting, key=lambda each: each.commit != commit):
            # A cleaner of old temporary files may have been here.
            with contextlib.suppress(OSError):
                checkout.files.rename(tree)
                self._idle.remove(checkout)
                return checkout
        return None

    def _add_twin(self, checkout: Checkout, tree: Path) -> None:
        """Keeps a second tree, for a later commit's base. Hard links make it take no room."""
        twin = Checkout(checkout.source)
        twin.commit, twin.size = checkout.commit, checkout.size
        command = ["cp", "-al", "--", str(tree), str(twin.files)]
        with contextlib.suppress(OSError):
            if not run_program(
                command, stop=threading.Event(), seconds=_LINKING_SECONDS
            ).returncode:
                os.link(checkout.index, twin.index)
                with self._lock:
                    self._idle.append(twin)
                return
        twin.remove()

    def _trim(self) -> None:
        kept: list[Checkout] = []
        taken = 0
        for checkout in reversed(self._idle):
            room = 0
            with contextlib.suppress(OSError):
                room = shutil.disk_usage(checkout.files).free
            fits = taken + checkout.size < _SHARE_OF_ROOM * room and len(kept) < _MOST_TREES
            if fits and self._holders:
                kept.insert(0, checkout)
                taken += checkout.size
            else:
                self._remover.submit(checkout.remove)
        self._idle = kept


TREES = KeptTrees()
