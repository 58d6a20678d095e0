#include "operands.h"

#include "plans.h"

// A tile needs this many rows to fill a sector of the transposed operand.
enum { FEWEST_TILED_ROWS = 8 };

static int count_operands(const fw_plan *item) {
    return ((const fw_pointwise_state *)item->state)->streams + 1;
}

static int tensor_of(const fw_plan *item, int operand) {
    return ((const fw_pointwise_state *)item->state)->sources[operand];
}

static void iterate(const fw_plan *item, fw_iterator *iterator) {
    const fw_tensor *tensors[FW_MAX_OPERANDS] = {0};
    for (int i = 0; i < count_operands(item); i++)
        tensors[i] = &item->tensors[tensor_of(item, i)];
    fw_iterator_create(iterator, tensors, count_operands(item));
}

// The axes of one operand, in the output's order, joined where they continue each other in it.
typedef struct {
    int rank; // 0 if it is dense or a value.
    int64_t sizes[FW_MAX_RANK], strides[FW_MAX_RANK];
} layout;

static void join_axes(const fw_plan *item, const fw_iterator *iterator, int operand, layout *own) {
    own->rank = 0;
    if (fw_is_on_host(item, tensor_of(item, operand)))
        return;
    const int64_t size = fw_size_of(item->tensors[tensor_of(item, operand)].dtype);
    for (int axis = 0; axis < iterator->rank && iterator->axes[axis].size > 1; axis++) {
        const int64_t length = iterator->axes[axis].size,
                      stride = iterator->axes[axis].strides[operand] / size;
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

fw_failure fw_check_operands(const fw_plan *item) {
    const int output = count_operands(item) - 1;
    const int64_t count = item->spans[tensor_of(item, output)].count;
    bool large[FW_MAX_OPERANDS], any_large = false;
    for (int i = 0; i <= output; i++) {
        const fw_span *span = &item->spans[tensor_of(item, i)];
        // It leaves room for a last piece that is not full.
        const int64_t most = INT32_MAX - FW_PIECE;
        any_large |= large[i] =
            count > most ||
            span->end - span->begin > most * fw_size_of(item->tensors[tensor_of(item, i)].dtype);
    }
    if (!any_large && item->tensors[tensor_of(item, output)].rank <= FW_CUDA_RANK)
        return NULL;
    fw_iterator iterator;
    iterate(item, &iterator);
    for (int i = 0; i <= output; i++) {
        layout own;
        join_axes(item, &iterator, i, &own);
        if (own.rank > FW_CUDA_RANK)
            return "a tensor has too many axes that do not join";
        if (own.rank > 0 && large[i])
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

// The plan has found most of these, and counts as dense an operand that is one element.
static bool are_plainly_dense(const fw_plan *item) {
    const fw_pointwise_state *state = item->state;
    bool dense = state->dense;
    for (int i = 0; i < state->streams && dense; i++)
        dense = state->operands[i].access == FW_ACCESS_DIRECT ||
                fw_is_on_host(item, tensor_of(item, i));
    return dense;
}

bool fw_lay_out_operands(const fw_plan *item, fw_cuda_strided *p) {
    p->dense.count = item->spans[item->input_count].count;
    p->tiles.row_length = 0;
    for (int i = 0; i < count_operands(item); i++)
        p->layouts[i].rank = 0;
    if (are_plainly_dense(item))
        return true;
    fw_iterator iterator;
    iterate(item, &iterator);
    bool dense = true;
    for (int i = 0; i < count_operands(item); i++) {
        layout own;
        join_axes(item, &iterator, i, &own);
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
