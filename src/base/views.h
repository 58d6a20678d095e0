// The rules behind fatwood/views.h that drivers share.
#pragma once

#include "fatwood/views.h"

// Gives a valid tensor other sizes of the same product, and the strides that keep its elements in
// row-major order. False, with no change, if there are no such strides.
bool fw_restride(fw_tensor *tensor, int rank, const int64_t *sizes);
