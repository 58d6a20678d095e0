"""ATen's products with weights of 8 and 4 bits."""

from collections.abc import Iterator

import torch

from fatwood._bench.inputs import BF16, F32, Case, Extent, label, rand


def quantized(n: Extent) -> Iterator[Case]:
    depth, columns = 64 * n(16), 16 * n(128)
    weight = torch.randint(-128, 128, (columns, depth), dtype=torch.int8)
    nibbles = torch.randint(256, (columns, depth // 2), dtype=torch.uint8)
    for rows in (1, 4, 16, n(128)):
        tag = f"{rows}x{depth}x{columns}"
        codes = torch.randint(-128, 128, (rows, depth), dtype=torch.int8)
        yield f"int8 by int8 {tag}", torch._int_mm, (codes, weight.t())
        for dtype in (F32, BF16):
            x, scales = rand(rows, depth, dtype=dtype), rand(depth // 64, columns, 2, dtype=dtype)
            yield (
                f"{label(dtype)} by int8 {tag}",
                torch._weight_int8pack_mm,
                (x, weight, rand(columns, dtype=dtype)),
            )
            yield (
                f"{label(dtype)} by int4 {tag}",
                torch._weight_int4pack_mm_for_cpu,
                (x, nibbles, 64, scales),
            )
