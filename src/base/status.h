// Reporting a failure to the calling thread.
#pragma once

#include "fatwood/binding.h"

// Sets what fw_last_exception() gives for the failure just reported, and returns `status`.
fw_status fw_raise(fw_exception wanted, fw_status status);
