"""Keeps sandboxes that have imported Paddle, and decides which run may use which."""

import contextlib
import threading
from collections.abc import Iterator

from opparity.errors import SetupError
from opparity.sandbox.channel import ChannelClosed
from opparity.sandbox.messages import to_json
from opparity.sandbox.policy import Policy
from opparity.sandbox.process import Sandbox
from opparity.system.holders import Holders

# Each holds an engine and its runners.
_IDLE = 3


class SandboxPool:
    """The pool holds idle sandboxes. One that ran a project's code serves only that project."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders = Holders(self._trim)
        self._keeps_a_spare = False
        self._idle: list[Sandbox] = []

    def held(self) -> contextlib.AbstractContextManager[None]:
        """Keeps idle sandboxes alive during the block. They end when the last holder leaves."""
        return self._holders.held()

    @contextlib.contextmanager
    def warm(self, policy: Policy) -> Iterator[None]:
        """Holds the pool, and always keeps an unused sandbox ready for the next run."""
        with self.held():
            self._keeps_a_spare = True
            try:
                self._add_spare(policy)
                yield
            finally:
                self._keeps_a_spare = False

    def take(self, policy: Policy, owner: str, is_trusted: bool) -> Sandbox:
        """Gives a sandbox that is unused, or has run only this project's trusted commits."""
        # An untrusted run is a sandbox's last, so it leaves the project's own for others.
        for wanted in (owner, None) if is_trusted else (None, owner):
            with self._lock:
                if found := self._find(policy, wanted):
                    self._idle.remove(found)
                    break
        sandbox = found or Sandbox(policy)
        sandbox.owner = owner
        return sandbox

    def put_back(self, sandbox: Sandbox, is_trusted: bool) -> None:
        """Takes a sandbox back after a run, and ends it if the run was not trusted."""
        if not is_trusted:
            sandbox.end()
        with self._lock:
            self._idle.append(sandbox)
            self._trim()
        if self._keeps_a_spare:
            # Only now, since the import would have taken a core from the run.
            threading.Thread(target=self._add_spare, args=[sandbox.policy], daemon=True).start()

    def _add_spare(self, policy: Policy) -> None:
        # A run will meet the same error, and report it.
        with self._lock, contextlib.suppress(SetupError, ChannelClosed):
            if self._find(policy, None) is None:
                self._idle.append(spare := Sandbox(policy))
                spare.channel.send("warm", to_json(policy.project_env))
                self._trim()

    def _find(self, policy: Policy, owner: str | None) -> Sandbox | None:
        alive = (each for each in self._idle if each.is_alive)
        return next((each for each in alive if (each.policy, each.owner) == (policy, owner)), None)

    def _trim(self) -> None:
        with self._lock:
            kept = [each for each in self._idle if each.is_alive and self._holders][-_IDLE:]
            for sandbox in self._idle:
                if sandbox not in kept:
                    sandbox.end()
            self._idle = kept


SANDBOXES = SandboxPool()
