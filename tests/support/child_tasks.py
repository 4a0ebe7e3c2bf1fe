"""Functions for a fresh process to import. Light, so that its memory is easy to predict."""

import os
import time

from palmtop import InputError
from palmtop.machines.memory import MB


def chatter(progress):
    print("noise from a library")
    progress("halfway")
    return os.getpid()


def refuse(progress):
    raise InputError("no such input")


def die(progress):
    os._exit(7)


def hang(progress):
    progress(str(os.getpid()))
    time.sleep(600)


class HungryModel:
    """Holds 40 MB, and briefly 100 MB more while loading and 20 MB more while running. Each run may leak some."""

    details, from_cache = (), False

    def __init__(self, leak_mb=0):
        self.weights, self.leak_mb, self.leaked = b"w" * (40 * MB), leak_mb, []
        self.touch(100)

    def run(self, feed):
        self.touch(20)
        self.leaked.append(b"l" * int(self.leak_mb * MB))

    def touch(self, megabytes):
        return len(b"t" * (megabytes * MB))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass
