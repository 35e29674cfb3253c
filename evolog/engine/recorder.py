"""What effects need of a log, without the log."""

from typing import TypeVar

from evolog.events import Event
from evolog.log.reader import Log
from evolog.projections.spend import Spend

E = TypeVar("E", bound=Event)


class Recorder:
    """It keeps nothing but the spend, for a loaded bundle."""

    log: Log | None = None

    def __init__(self) -> None:
        self.spend = Spend()

    def find(self, kind: type[E], key: str) -> E | None:
        return None

    def text(self, ref: str | None) -> str:
        return ""

    def store(self, text: str) -> str:
        return ""

    def record(self, event: Event) -> None:
        self.spend.apply(event)

    async def commit(self) -> None:
        pass

    def require_live(self, key: str) -> None:
        """Raise unless the effect with this key, which is not recorded, may happen now."""
