"""An event loop on a simulated clock."""

import asyncio
import selectors


class SimulatedLoop(asyncio.SelectorEventLoop):
    """Skips the time that it would have waited. Everything that runs on it must be async."""

    def __init__(self):
        self.now, loop = 0.0, self

        class Selector(selectors.DefaultSelector):
            def select(self, timeout=None):
                loop.now += timeout or 0
                return super().select(0)

        super().__init__(Selector())

    def time(self):
        return self.now
