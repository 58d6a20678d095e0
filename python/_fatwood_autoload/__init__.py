"""What every `import torch` runs. It is outside fatwood, whose import loads the C library."""

import os
import sys

# The process that imported PyTorch, unless TORCH_DEVICE_BACKEND_AUTOLOAD=0 hid that.
importer: int | None = None


def autoload() -> None:
    """Honour FATWOOD=1. PyTorch calls this at the end of its import, which an error would fail."""
    global importer  # noqa: PLW0603
    importer = os.getpid()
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
