// Indexing by several tensors at once, and by masks: what reading and writing share.
#pragma once

#include "aten/index/indices.h"
#include "engines/index/mask.h"

enum { FW_MOST_INDEXERS = 10 }; // The items of `indices`.

// One tensor of `indices`.
typedef struct {
    int tensor, axis;
    fw_counted_mask *mask; // NULL unless it is one.
    int64_t count;         // Of the mask's elements that are set.
} fw_indexer;

typedef struct {
    fw_indexer indexers[FW_MOST_INDEXERS];
    int count;
    fw_tensor shape; // To which they broadcast.
    int first_axis;  // Where that stands among the axes of what they pick.
    // The indexed tensor in the shape of what they pick, and with no strides along their own axes.
    fw_tensor picked;
} fw_picks;

// From the call's second argument, whose items are its tensors from 1 on.
fw_status fw_infer_picks(fw_plan *plan, const fw_arg *args, const fw_tensor *indexed,
                         fw_picks *picks);

// A mask stands for a vector of offsets.
void fw_describe_indexer(const fw_plan *plan, const fw_indexer *each, fw_tensor *indices);

// Gives a tensor that broadcasts to the picks' shape the rank of what they pick.
void fw_align_with_picks(const fw_picks *picks, fw_tensor *tensor);

// Sets the one or two indices of a take, whose offsets count `unit` for each element.
fw_status fw_gather_indexers(fw_plan *plan, const fw_picks *picks, const fw_tensor *indexed,
                             int64_t unit, fw_take *take, fw_view *views);

// Replaces those with one, a temporary that has the sum of their offsets.
fw_status fw_join_indices(fw_plan *plan, const fw_tensor *shape, fw_take *take, fw_view *views);

// Counts a mask, whose indexer has its `tensor` set.
fw_status fw_count_indexer(fw_plan *plan, const fw_mask *mask, fw_indexer *each);

// Makes a temporary with the offsets, in elements, of the mask's that are set.
fw_status fw_add_mask_offsets(fw_plan *plan, const fw_indexer *each, const fw_view *mask,
                              fw_view *offsets);
