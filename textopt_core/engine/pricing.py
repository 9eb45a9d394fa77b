"""What model calls cost."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from textopt_core.protocols.usage import Model, ModelCall, Price, Usage

# Whole picodollars add up to the same total in any order; floats do not.
PICO = 10**12


class Charge(NamedTuple):
    """The usage of one attempt, or a sum of many."""

    model_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    picodollars: int = 0
    unpriced: int = 0

    def plus(self, other: Charge) -> Charge:
        return self if other is FREE else Charge(*map(int.__add__, self, other))

    def usage(self) -> Usage:
        priced = self.model_calls and not self.unpriced
        return Usage(*self[:3], cost_usd=self.picodollars / PICO if priced else None)


FREE = Charge()


class Meter(list[ModelCall]):
    """The model calls of one attempt.

    A thread that timed out, or the sibling of a step that raised, can add one after the attempt is
    over. The meter then joins `late`, to be read again.

    Attributes:
        record: The attempt's place in the journal.
    """

    record = 0
    _read: int | None = None

    def __init__(self, late: deque[Meter]) -> None:
        self._late = late

    def append(self, call: ModelCall) -> None:
        super().append(call)
        if self._read is not None:
            self._late.append(self)

    def read(self) -> list[ModelCall]:
        """The calls since the last reading."""
        self._read = self._read or 0
        calls = self[self._read :]
        self._read += len(calls)
        return calls


class Pricing:
    """The user's prices, then the cost that a call reports, then the public price list."""

    def __init__(self, prices: Mapping[str, Price]) -> None:
        self._prices = prices
        self.unpriced: ModelCall | None = None

    def knows(self, model: Model) -> bool:
        probe = ModelCall(model.name, model.provider, 1, 1, 0, None)
        return model.reports_cost or self._dollars(probe) is not None

    def input_token(self, models: Iterable[Model] | None) -> float:
        """The dollars for one input token of the dearest of these models; 0 if none is known."""
        probes = (ModelCall(m.name, m.provider, 1_000, 0, 0, None) for m in models or ())
        return max((self._dollars(probe) or 0 for probe in probes), default=0) / 1_000

    def charge(self, calls: Iterable[ModelCall]) -> Charge:
        total = FREE
        for call in calls:
            dollars = self._dollars(call)
            if dollars is None:
                self.unpriced = call
            tokens = int(call.input_tokens), int(call.output_tokens)
            total = total.plus(
                Charge(1, *tokens, round((dollars or 0) * PICO), int(dollars is None))
            )
        return total

    @staticmethod
    def refusal(model: str) -> str:
        return (
            f"max_cost_usd cannot be enforced: the price of {model!r} is unknown. Give it in "
            f"dollars a million tokens: prices={{{model!r}: textopt.Price(input=..., output=...)}}."
        )

    @staticmethod
    def silence(model: str) -> str:
        return (
            f"max_cost_usd cannot be enforced: {model!r} reports no usage. Turn usage on in its "
            "client; in your own function, call textopt.record_usage(...) with its tokens."
        )

    def _dollars(self, call: ModelCall) -> float | None:
        price = self._prices.get(call.model) or self._prices.get(call.model.partition("/")[2])
        counted = call.input_tokens or call.output_tokens
        if price is not None and (counted or price == Price(0, 0)):
            return (call.input_tokens * price.input + call.output_tokens * price.output) / 1e6
        if call.cost_usd is not None or not counted:
            return call.cost_usd
        return _listed_dollars(call, time.time() // 60)


@lru_cache(maxsize=10_000)
def _listed_dollars(call: ModelCall, minute: float) -> float | None:
    """Remembered for a minute only, since some prices change with the time of day."""
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=call.input_tokens,
        output_tokens=call.output_tokens,
        cache_read_tokens=min(call.cached_tokens, call.input_tokens),
    )
    name = call.model.removeprefix(f"{call.provider}/")
    try:
        return float(genai_prices.calc_price(usage, name, provider_id=call.provider).total_price)
    except LookupError:
        return None
