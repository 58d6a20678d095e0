#include "kernels.cu" // NOLINT(bugprone-suspicious-include)
