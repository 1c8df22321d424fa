"""Ctrl-C, SIGTERM and a closed terminal: stop at a point where finished work can be committed."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

# Launchers such as `timeout` send one signal twice: to the process, then to its group.
_SAME_SIGNAL_SECONDS = 1.0


class Interrupts:
    """A signal raises at once, except inside `deferred`, where only a second one does."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._received_at = 0.0
        self._deferring = False

    @contextmanager
    def deferred(self) -> Iterator[None]:
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False

    def raise_if_received(self) -> None:
        if self.received == signal.SIGINT:
            raise KeyboardInterrupt
        if self.received is not None:
            raise SystemExit(128 + self.received)

    def handle(self, number: int, frame: FrameType | None) -> None:
        first = self.received is None
        if not first and time.monotonic() - self._received_at < _SAME_SIGNAL_SECONDS:
            return
        self.received, self._received_at = number, time.monotonic()
        if not (first and self._deferring):
            self.raise_if_received()


@contextmanager
def catch_interrupts() -> Iterator[Interrupts]:
    interrupts = Interrupts()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it.
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Python gives signals to the main thread only.
    before = {number: signal.signal(number, interrupts.handle) for number in numbers}
    try:
        yield interrupts
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
