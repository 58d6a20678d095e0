// Views to and from DLPack's DLTensor. Optional: it needs <dlpack/dlpack.h>, 0.6 or later.
// Nothing is copied and no ownership passes.
#ifndef FATWOOD_DLPACK_H
#define FATWOOD_DLPACK_H

#include <dlpack/dlpack.h>

#include "fatwood/tensor.h"

// DLPack's type for a valid dtype.
static inline DLDataType fw_dtype_to_dlpack(fw_dtype dtype) {
    enum { dl_bool = 6 }; // kDLBool, which headers before 0.8 lack.
    static const uint8_t codes[FW_DTYPE_COUNT] = {dl_bool,  kDLUInt,  kDLInt,     kDLInt,
                                                  kDLInt,   kDLInt,   kDLFloat,   kDLBfloat,
                                                  kDLFloat, kDLFloat, kDLComplex, kDLComplex};
    DLDataType type = {codes[dtype], (uint8_t)(8 * fw_dtype_size(dtype)), 1};
    return type;
}

// Fails with FW_ERROR_NOT_SUPPORTED unless the tensor is in host memory and within FW_MAX_RANK,
// and with FW_ERROR_TYPE if fatwood lacks its dtype.
static inline fw_status fw_from_dlpack(const DLTensor *from, fw_tensor *to) {
    if (!from || !to || (from->ndim > 0 && !from->shape))
        return fw_set_error(FW_ERROR_POINTER, "fw_from_dlpack: a tensor or its shape is null");
    if (from->device.device_type != kDLCPU && from->device.device_type != kDLCUDAHost)
        return fw_set_error(FW_ERROR_NOT_SUPPORTED, "fw_from_dlpack: `from` is not in host memory");
    if (from->ndim < 0 || from->ndim > FW_MAX_RANK)
        return fw_set_error(FW_ERROR_NOT_SUPPORTED,
                            "fw_from_dlpack: `from` has rank %d, not 0 to %d", from->ndim,
                            FW_MAX_RANK);
    for (int dtype = 0; dtype < FW_DTYPE_COUNT; dtype++) {
        DLDataType type = fw_dtype_to_dlpack((fw_dtype)dtype);
        if (from->dtype.code != type.code || from->dtype.bits != type.bits ||
            from->dtype.lanes != 1)
            continue;
        void *data = from->data ? (char *)from->data + from->byte_offset : NULL;
        *to = fw_contiguous(data, (fw_dtype)dtype, from->ndim, from->shape);
        for (int axis = 0; from->strides && axis < from->ndim; axis++)
            to->strides[axis] = from->strides[axis];
        return FW_OK;
    }
    return fw_set_error(FW_ERROR_TYPE, "fw_from_dlpack: `from` has a dtype that fatwood lacks");
}

// The result points at the sizes and strides in `from`, which must outlive it.
static inline fw_status fw_to_dlpack(fw_tensor *from, DLTensor *to) {
    if (!from || !to)
        return fw_set_error(FW_ERROR_POINTER, "fw_to_dlpack: a tensor is null");
    if (fw_element_count(from) < 0)
        return fw_set_error(FW_ERROR_PARAMETER, "fw_to_dlpack: `from` is not a valid tensor");
    DLTensor view = {from->data,  {kDLCPU, 0},   from->rank, fw_dtype_to_dlpack(from->dtype),
                     from->sizes, from->strides, 0};
    *to = view;
    return FW_OK;
}

#endif
