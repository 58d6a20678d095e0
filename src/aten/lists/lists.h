// The driver of the operators on lists. Each item is an inner plan of an operator on single
// tensors, and the threads share the tasks of all items at once.
#pragma once

#include "aten/plan.h"

typedef struct {
    // It takes the same arguments, with an item in the place of each list. A list that may be empty
    // is marked optional, and then gives none.
    const char *inner;
    bool one_of_tensor;  // A lone tensor has rank 0,
    bool each_of_tensor; // or it has an element for each item.
} fw_list_rules;

extern const fw_driver fw_list_driver;
