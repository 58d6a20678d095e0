// fatwood: PyTorch's operator semantics for C programs. See docs/c-api.md.
#ifndef FATWOOD_FATWOOD_H
#define FATWOOD_FATWOOD_H

#include "fatwood/base.h"
#include "fatwood/call.h"
#include "fatwood/device.h"
#include "fatwood/graph.h"
#include "fatwood/memory.h"
#include "fatwood/ops.h"
#include "fatwood/random.h"
#include "fatwood/tensor.h"
#include "fatwood/threads.h"
#include "fatwood/views.h"

#endif
