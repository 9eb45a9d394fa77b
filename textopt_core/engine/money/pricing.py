"""Collects the model calls of an attempt, and prices them."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from textopt_core.engine.storage.charges import FREE, PICO, Charge
from textopt_core.protocols.usage import Model, ModelCall, Price

CHARACTERS_A_TOKEN = 4


class Meter(list[ModelCall]):
    """The model calls of one attempt.

    A thread that timed out, or a step that ran beside one that raised, can add a call after the
    attempt has ended. The meter then adds itself to `late`, so that it is read again.

    Attributes:
        record: The id of the attempt's record in the journal.
        charged: What its calls cost when it was last read.
    """

    record = 0
    charged: Charge | None = None

    def __init__(self, late: deque[Meter]) -> None:
        self._late = late

    def append(self, call: ModelCall) -> None:
        super().append(call)
        if self.charged is not None:
            self._late.append(self)

    def read(self, pricing: Pricing) -> Charge:
        """The charge that has been added since this was last called."""
        before = self.charged = self.charged or FREE
        if not self:
            return FREE
        self.charged = pricing.charge(_deduplicated(self[:]))
        return self.charged if before is FREE else Charge(*map(int.__sub__, self.charged, before))


def _deduplicated(calls: Sequence[ModelCall]) -> Iterator[ModelCall]:
    """Merge each recorded call with an observed one that has its tokens, its model or no usage."""
    observed = [call for call in calls if call.observed]
    for call in calls:
        if call.observed:
            continue
        name, tokens = call.model.rpartition("/")[2], (call.input_tokens, call.output_tokens)
        same = [o for o in observed if (o.input_tokens, o.output_tokens) == tokens] or [
            o for o in observed if name in (o.model.rpartition("/")[2], o.answered_by)
        ]
        if same := same or [o for o in observed if not (o.input_tokens or o.output_tokens)]:
            observed.remove(seen := same[0])
            if seen.input_tokens or seen.output_tokens:
                cost = call.cost_usd if seen.cost_usd is None else seen.cost_usd
                provider = seen.provider or call.provider
                call = seen._replace(model=call.model, provider=provider, cost_usd=cost)
        yield call
    yield from observed


class Pricing:
    """Prices a call by the user's prices, or else the cost that it reports, or the public list."""

    def __init__(self, prices: Mapping[str, Price]) -> None:
        self._prices = prices
        self.unpriced: ModelCall | None = None

    def knows(self, model: Model) -> bool:
        probe = ModelCall(model.name, model.provider, 1, 1, 0, None)
        return model.reports_cost or self._dollars(probe) is not None

    def input_token_price(self, models: Iterable[Model] | None) -> float:
        """The dollars for one input token of the costliest of these models; 0 if none is known."""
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

    def _dollars(self, call: ModelCall) -> float | None:
        names = call.model, call.model.partition("/")[2], call.answered_by or call.model
        price = next((self._prices[name] for name in names if name in self._prices), None)
        counted = call.input_tokens or call.output_tokens
        if price is not None and (counted or price == Price(0, 0)):
            return (call.input_tokens * price.input + call.output_tokens * price.output) / 1e6
        if call.cost_usd is not None or not counted:
            return call.cost_usd
        return _listed_dollars(call, time.time() // 60)


@lru_cache(maxsize=10_000)
def _listed_dollars(call: ModelCall, minute: float) -> float | None:
    """Cached for a minute only, since some prices change with the time of day."""
    import genai_prices

    counts = {
        "input_tokens": call.input_tokens,
        "output_tokens": call.output_tokens,
        "cache_read_tokens": min(call.cached_tokens, call.input_tokens),
    }
    for name, provider in _listings(call):
        # A reply's detailed counts may contradict each other. Its totals are then priced.
        for units in (counts | dict(call.units), counts):
            with suppress(LookupError, ValueError):
                usage, tier = genai_prices.Usage(**units), dict(call.tier)
                price = genai_prices.calc_price(
                    usage, name, provider_id=provider, price_context=tier
                )
                return float(price.total_price)
    return None


def _listings(call: ModelCall) -> Iterator[tuple[str, str | None]]:
    """The names and providers under which the price list may have a call's model, best first."""
    for name in filter(None, (call.answered_by, call.model)):
        yield name.removeprefix(f"{call.provider}/"), call.provider
        if call.provider == "litellm" and "/" in call.model:
            yield f"{call.model.partition('/')[0]}/{name}", call.provider
        if call.provider is None and name.startswith("text-embedding-"):
            yield name, "openai"
