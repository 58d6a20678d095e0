// The multi-label margin loss of each sample.
#pragma once

#include "runtime/job.h"

// The tensors are dense. They are the scores and the int64 labels, both [sample, class]; and then
// the losses, and for each class 1 if it is a label. The floats are float64. A sample's labels end
// at the first -1. It refuses one that is out of range, and no other thread may write to them.
fw_scheduler fw_schedule_margin_loss;
