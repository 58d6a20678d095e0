// How grid sampling reads between an input's elements, and beyond its edges. The values are those
// of fw_grid_mode and fw_grid_padding in the public API.
#pragma once

typedef enum { FW_SAMPLE_LINEAR, FW_SAMPLE_NEAREST, FW_SAMPLE_CUBIC } fw_sample_mode;
typedef enum { FW_PAD_ZEROS, FW_PAD_BORDER, FW_PAD_REFLECTION } fw_sample_padding;
