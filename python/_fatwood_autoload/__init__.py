"""What every `import torch` runs. It is outside fatwood, whose import loads the C library."""

import os
import sys
import time
from contextlib import suppress

# The process that imported PyTorch, unless TORCH_DEVICE_BACKEND_AUTOLOAD=0 hid that.
importer: int | None = None

# `fatwood compare` sets it to "stock:FILE" or "fatwood:FILE", for every process of a run.
COMPARE_LOG = "_FATWOOD_COMPARE"


def compared_side() -> str:
    """Return "stock" or "fatwood" under `fatwood compare`, and otherwise nothing."""
    return os.environ.get(COMPARE_LOG, "").partition(":")[0]


def log_for_compare(event: str) -> None:
    if path := os.environ.get(COMPARE_LOG, "").partition(":")[2]:
        # A process may outlive its run, and then the file is gone.
        with suppress(OSError), os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as log:
            log.write(f"{event} {time.monotonic()}\n")


def autoload() -> None:
    """Honour FATWOOD=1. PyTorch calls this at the end of its import, which an error would fail."""
    global importer  # noqa: PLW0603
    importer = os.getpid()
    log_for_compare("imported")
    if os.environ.get("FATWOOD") != "1":
        return
    try:
        from fatwood._binding import binding

        binding()
    except (ImportError, OSError, RuntimeError) as error:
        print(f"fatwood: running stock PyTorch despite FATWOOD=1: {error}", file=sys.stderr)
        # Child processes would each try again, and say the same.
        os.environ["FATWOOD"] = "0"
        return
    from fatwood import enable

    enable()
