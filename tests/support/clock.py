import time


class Clock:
    """The real time, and as far ahead as a test says."""

    ahead = 0

    def __call__(self):
        return time.time() + self.ahead
