"""Caps that hold. An attempt is sent only if its worst case fits beside all that is charged."""

import asyncio
import secrets
import sqlite3
from collections.abc import Mapping
from contextlib import suppress
from datetime import date
from functools import cached_property

from evolog.errors import Paused
from evolog.events.effects import Phase, Usage
from evolog.events.settings import Conditions, Price, Role
from evolog.home import open_database
from evolog.models.prices import cost_usd
from evolog.projections.spend import Spend

_ROUNDING_USD = 1e-9


class Budget:
    def __init__(self, conditions: Conditions, spend: Spend, prices: Mapping[Role, Price]) -> None:
        self._conditions = conditions
        self._spend = spend
        self._ledger = _DailyLedger(spend)
        self._settled = asyncio.Event()
        self._kept_calls = 0
        self._kept_usd = 0.0
        # Calls made before a price was given still count against a cap that is set later.
        self._unpriced_usd = 0.0
        accounts = spend.by("role")
        for role, price in prices.items():
            if account := accounts.get(role):
                usage = Usage(
                    input_tokens=account.unpriced_input_tokens,
                    output_tokens=account.unpriced_output_tokens,
                )
                self._unpriced_usd += cost_usd(usage, price)

    def keep_back(self, calls: int, usd: float) -> None:
        """Set aside an estimate of the test's needs, up to half of each cap."""
        self._kept_calls = min(calls, (self._conditions.max_calls or 0) // 2)
        self._kept_usd = usd

    async def admit(self, worst_case_usd: float, phase: Phase) -> None:
        """Return when an attempt fits. The caller must record it before it next awaits."""
        while pause := self._obstacle(worst_case_usd, phase == "search"):
            if pause.reason == "max_calls" or not self._spend.in_flight:
                raise pause
            self._settled.clear()
            await self._settled.wait()

    def settled(self) -> None:
        self._settled.set()

    def close(self) -> None:
        self._ledger.close()

    def _obstacle(self, worst_case_usd: float, keep_back: bool) -> Paused | None:
        limits, spend = self._conditions, self._spend

        def spendable(cap_usd: float) -> float:
            return cap_usd - (min(self._kept_usd, cap_usd / 2) if keep_back else 0) + _ROUNDING_USD

        def rest_kept(kept: float) -> str:
            return ", with the rest kept for the test" if keep_back and kept else ""

        kept_calls = self._kept_calls if keep_back else 0
        if limits.max_calls is not None and spend.requests >= limits.max_calls - kept_calls:
            made = f"{spend.requests} of --max-calls {limits.max_calls} are used"
            return Paused("max_calls", f"{made}{rest_kept(kept_calls)}.")
        charged = spend.charged_usd + self._unpriced_usd
        next_call = f"and the next call may cost ${worst_case_usd:.4f}{rest_kept(self._kept_usd)}."
        if limits.budget_usd is not None and charged + worst_case_usd > spendable(
            limits.budget_usd
        ):
            used = f"${charged:.4f} of --budget-usd {limits.budget_usd:g} is used"
            return Paused("budget_usd", f"{used}, {next_call}")
        daily = limits.daily_budget_usd
        if daily is not None and not self._ledger.claim(worst_case_usd, spendable(daily)):
            used = f"Today's runs have nearly used --daily-budget-usd {daily:g}"
            return Paused("daily_budget_usd", f"{used}, {next_call}")
        return None


class _DailyLedger:
    """One row for each process and day. A killed run's last claim stays charged."""

    def __init__(self, spend: Spend) -> None:
        self._spend = spend
        self._holder = secrets.token_hex(8)
        self._day = date.today()
        self._opening_usd = spend.charged_usd

    @cached_property
    def _db(self) -> sqlite3.Connection:
        return open_database(
            "spend.db",
            "CREATE TABLE IF NOT EXISTS spend (day, holder, usd, PRIMARY KEY (day, holder))",
        )

    def claim(self, usd: float, cap_usd: float) -> bool:
        """Write down what this process has used, with `usd` more if that fits under the cap."""
        if date.today() != self._day:
            self._day = date.today()
            in_flight = sum(reserved for _, reserved in self._spend.in_flight.values())
            self._opening_usd = self._spend.charged_usd - in_flight
        row = (self._day.isoformat(), self._holder)
        own = self._spend.charged_usd - self._opening_usd
        with self._db:
            self._db.execute("BEGIN IMMEDIATE")
            query = "SELECT total(usd) FROM spend WHERE day = ? AND holder != ?"
            fits: bool = self._db.execute(query, row).fetchone()[0] + own + usd <= cap_usd
            self._db.execute("REPLACE INTO spend VALUES (?, ?, ?)", (*row, own + usd * fits))
        return fits

    def close(self) -> None:
        if self._spend.charged_usd != self._opening_usd or "_db" in self.__dict__:
            # A run that has no daily cap must not fail for want of a writable home.
            with suppress(OSError, sqlite3.Error):
                self.claim(0, 0)
                self._db.close()
