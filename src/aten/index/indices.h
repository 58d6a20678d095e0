// What the indexing operators share.
#pragma once

#include "aten/lowering.h"
#include "base/dtype.h"
#include "base/layout.h"
#include "engines/index/take.h"

enum { FW_INDEX_DTYPES = 1 << FW_INT32 | 1 << FW_INT64 };

// The last step of an `infer`, once the result is described.
void fw_end_index_inference(fw_plan *plan);

// A view of rank 1 or more: a tensor of rank 0 counts as one element.
fw_view fw_vector_view(const fw_plan *plan, int tensor);

// Checks that `index` has the rank of `other`, and is no longer along any axis but `exempt`.
fw_status fw_check_fits_within(const fw_plan *plan, int index, int other, int exempt);

// Turns a view of a vector into one of `shape` that runs along `axis`.
void fw_lay_along(fw_view *vector, const fw_tensor *shape, int axis);

// Has one of the call's tensors checked, before anything is written, to hold numbers from 0 to
// below `size`. If it `wraps`, they may be from -size on.
fw_status fw_inspect_index(fw_plan *plan, int tensor, int64_t size, bool wraps);

// `views` are the operands of the node, but for the second index if there is only one.
fw_status fw_add_take(fw_plan *plan, fw_take *take, fw_view *views);
