// Checking a run's pointers: null, misaligned, or overlapping what is written.
#pragma once

#include "aten/plan.h"

fw_status fw_check_pointer(const fw_plan *plan, int tensor, const void *pointer);
fw_status fw_check_pointers(const fw_plan *plan, const fw_memory *memory, size_t count);

// For a call on lists this is about the tensors of each item, and not about different items.
fw_status fw_check_overlap(const fw_plan *plan, const fw_memory *memory);

// Whether one item of a call on lists may write what another uses, so that their order matters.
bool fw_items_interfere(const fw_plan *plan, const fw_memory *memory);

// The workspace that this takes.
int64_t fw_extents_size(const fw_plan *plan);
