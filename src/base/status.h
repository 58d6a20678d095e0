// Reporting a failure to the calling thread.
#pragma once

#include "fatwood/binding.h"

// The bytes of a message. It holds the longest signature, or all those of one bare name.
enum { FW_MESSAGE_SIZE = 1024 };

// Sets what fw_last_exception() gives for the failure just reported, and returns `status`.
fw_status fw_raise(fw_exception wanted, fw_status status);
