"""Training as one static program in the old IR. The engine starts its runner with PIR off."""

from opparity.runner.backend.compat import graphs
from opparity.runner.modes.static import StaticTrainer


class StaticLegacyTrainer(StaticTrainer):
    def _build(self) -> None:
        graphs.require_old_ir(self.side.mode)
        super()._build()
