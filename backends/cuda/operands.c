#include "operands.h"

#include "base/overlap.h"
#include "base/shape.h"

// A tile needs this many rows to fill a sector of the transposed operand.
enum { FEWEST_TILED_ROWS = 8 };

static const fw_device_operand *output_of(const fw_formula_node *item) {
    return &item->operands[item->input_count];
}

// Lists the output's axes of size 2 or more, innermost first, and returns their number.
static int order_axes(const fw_tensor *output, int *order) {
    int count = 0;
    for (int axis = output->rank - 1; axis >= 0; axis--) {
        if (output->sizes[axis] == 1)
            continue;
        int at = count++;
        for (; at > 0 && fw_abs(output->strides[order[at - 1]]) > fw_abs(output->strides[axis]);
             at--)
            order[at] = order[at - 1];
        order[at] = axis;
    }
    return count;
}

// The axes of one operand, in the output's order, joined where they continue each other in it.
typedef struct {
    int rank; // 0 if it is dense or a value.
    int64_t sizes[FW_MAX_RANK], strides[FW_MAX_RANK];
} layout;

static void join_axes(const fw_formula_node *item, int operand, layout *own) {
    const fw_tensor *output = output_of(item)->tensor;
    int order[FW_MAX_RANK];
    const int count = item->operands[operand].on_host ? 0 : order_axes(output, order);
    own->rank = 0;
    for (int i = 0; i < count; i++) {
        const int64_t length = output->sizes[order[i]],
                      stride =
                          fw_broadcast_stride(item->operands[operand].tensor, output, order[i]);
        const int last = own->rank - 1;
        if (last >= 0 && stride == own->strides[last] * own->sizes[last]) {
            own->sizes[last] *= length;
        } else {
            own->sizes[own->rank] = length;
            own->strides[own->rank++] = stride;
        }
    }
    const bool dense = own->rank == 1 && own->strides[0] == 1,
               repeats = own->rank > 1 && own->strides[own->rank - 1] == 0;
    own->rank -= dense || repeats;
}

fw_failure fw_check_operands(const fw_formula_node *item) {
    const int64_t most = INT32_MAX - FW_PIECE; // It leaves room for a last piece that is not full.
    for (int i = 0; i <= item->input_count; i++) {
        const fw_device_operand *operand = &item->operands[i];
        const bool large = output_of(item)->count > most ||
                           operand->bytes > most * fw_size_of(operand->tensor->dtype);
        if (!large && output_of(item)->tensor->rank <= FW_CUDA_RANK)
            continue;
        layout own;
        join_axes(item, i, &own);
        if (own.rank > FW_CUDA_RANK)
            return "a tensor has too many axes that do not join";
        if (own.rank > 0 && large)
            return "a tensor that is not dense has 2^31 elements or more";
    }
    return NULL;
}

// If an operand is dense along an outer axis, the elements within that axis make a row. Tiles then
// let a block use all of each sector that it loads.
static void choose_tiles(const layout *own, fw_cuda_strided *p) {
    const int64_t tile_length = FW_TILE_PIECES * fw_piece_width(p->dense.storage);
    if (own->rank < 2 || fw_abs(own->strides[0]) <= 1)
        return;
    int64_t row_length = own->sizes[0];
    for (int axis = 1; axis < own->rank; row_length *= own->sizes[axis++])
        if (fw_abs(own->strides[axis]) == 1 && own->sizes[axis] >= FEWEST_TILED_ROWS &&
            row_length >= 2 * tile_length && p->dense.count / row_length >= FW_TILE_ROWS / 2)
            p->tiles = (fw_cuda_tiles){(uint32_t)row_length,
                                       fw_make_divisor(fw_ceil_div(row_length, tile_length))};
}

bool fw_lay_out_operands(const fw_formula_node *item, fw_cuda_strided *p) {
    const fw_device_operand *output = output_of(item);
    p->dense.count = output->count;
    p->tiles.row_length = 0;
    bool dense = true;
    for (int i = 0; i <= item->input_count; i++) {
        p->layouts[i].rank = 0;
        if (output->dense && fw_same_strides(output->tensor, item->operands[i].tensor))
            continue;
        layout own;
        join_axes(item, i, &own);
        p->layouts[i].rank = own.rank;
        for (int axis = 0; axis < own.rank; axis++) {
            p->layouts[i].axes[axis].size = fw_make_divisor(own.sizes[axis]);
            p->layouts[i].axes[axis].stride = (int32_t)own.strides[axis];
        }
        dense = dense && own.rank == 0;
        choose_tiles(&own, p);
    }
    return dense;
}

int64_t fw_count_strided_blocks(const fw_cuda_strided *p) {
    const int64_t count = p->dense.count;
    if (p->tiles.row_length)
        return p->tiles.across.size * fw_ceil_div(count / p->tiles.row_length, FW_TILE_ROWS);
    return fw_ceil_div(count, fw_piece_width(p->dense.storage) * FW_PIECES * FW_THREADS);
}
