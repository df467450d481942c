"""Tasks for the runners, in a module that a worker imports quickly."""

import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class CrashingTask:
    directory: Path
    crash_count: int

    def run(self):
        self.directory.mkdir(exist_ok=True)
        (self.directory / str(os.getpid())).touch()
        if len(list(self.directory.iterdir())) <= self.crash_count:
            tempfile.mkdtemp()
            os._exit(9)
        return self.crash_count, "done"

    def create_failure(self, message):
        return self.crash_count, message


@dataclass
class ExclusiveTask:
    lock_path: Path

    def run(self):
        self.lock_path.touch(exist_ok=False)
        time.sleep(0.05)
        self.lock_path.unlink()
        return "done"
