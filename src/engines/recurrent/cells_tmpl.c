// The cells' formulas. A gated cell has one activation that waits for another, so its forward makes
// two sweeps, each short enough for the processor to overlap several vectors.
#include "engines/recurrent/cells.h"

#define GROUP_BYTES 64
#include "simd/formulas/all.h"
#include "simd/partial.h"

// One vector of units in one row.
typedef struct {
    char *rows[FW_CELL_OPERANDS];
    int64_t offset, width, gate_step, ahead;
} place;

FW_INLINE char *address_of(const place *at, int operand, int gate) {
    return at->rows[operand] + at->offset + gate * at->gate_step;
}

FW_INLINE real get(const place *at, int operand, int gate) {
    return load_first(REAL_DTYPE, address_of(at, operand, gate), at->width);
}

// It also prefetches the next step's.
FW_INLINE real get_ahead(const place *at, int operand, int gate) {
    __builtin_prefetch(address_of(at, operand, gate) + at->ahead, 0, 2);
    return get(at, operand, gate);
}

FW_INLINE void put(const place *at, int operand, int gate, real x) {
    store_first(address_of(at, operand, gate), x, at->width);
}

FW_INLINE real sum_of_gates(const place *at, int gate) {
    return get(at, FW_CELL_HIDDEN_GATES, gate) + get_ahead(at, FW_CELL_INPUT_GATES, gate);
}

FW_INLINE real total_grad_hy(const place *at) {
    const real grad = get(at, FW_CELL_GRAD_HY, 0);
    return at->rows[FW_CELL_MORE_GRAD_HY] ? grad + get(at, FW_CELL_MORE_GRAD_HY, 0) : grad;
}

FW_INLINE void plain_forward(fw_cell cell, const place *at) {
    const real sum = sum_of_gates(at, 0);
    const real hy = cell == FW_TANH_CELL ? hyperbolic_tangent(sum) : relu(sum);
    put(at, FW_CELL_HY, 0, hy);
    if (at->rows[FW_CELL_SAVE])
        put(at, FW_CELL_SAVE, 0, hy);
}

FW_INLINE void plain_backward(fw_cell cell, const place *at) {
    const real grad = total_grad_hy(at), hy = get_ahead(at, FW_CELL_SAVED, 0);
    put(at, FW_CELL_GRAD_INPUT_GATES, 0,
        cell == FW_TANH_CELL ? tanh_backward(grad, hy) : threshold_backward(hy, grad, splat(0)));
}

enum { RESET, UPDATE, NEW };

// It leaves the new gate's argument in hy.
FW_INLINE void gru_reset(const place *at) {
    const real r = sigmoid(sum_of_gates(at, RESET)), hidden_n = get(at, FW_CELL_HIDDEN_GATES, NEW);
    put(at, FW_CELL_HY, 0, multiply_add(r, hidden_n, get_ahead(at, FW_CELL_INPUT_GATES, NEW)));
    if (!at->rows[FW_CELL_SAVE])
        return;
    put(at, FW_CELL_SAVE, RESET, r);
    put(at, FW_CELL_SAVE, FW_GRU_SAVED_HIDDEN_N, hidden_n);
}

FW_INLINE void gru_update(const place *at) {
    const real n = hyperbolic_tangent(get(at, FW_CELL_HY, 0));
    const real z = sigmoid(sum_of_gates(at, UPDATE)), hx = get(at, FW_CELL_STATE, 0);
    put(at, FW_CELL_HY, 0, multiply_add(hx - n, z, n));
    if (!at->rows[FW_CELL_SAVE])
        return;
    put(at, FW_CELL_SAVE, UPDATE, z);
    put(at, FW_CELL_SAVE, NEW, n);
    put(at, FW_CELL_SAVE, FW_GRU_SAVED_HX, hx);
}

FW_INLINE void gru_backward(const place *at) {
    const real r = get_ahead(at, FW_CELL_SAVED, RESET), z = get_ahead(at, FW_CELL_SAVED, UPDATE),
               n = get_ahead(at, FW_CELL_SAVED, NEW),
               hx = get_ahead(at, FW_CELL_SAVED, FW_GRU_SAVED_HX),
               hidden_n = get_ahead(at, FW_CELL_SAVED, FW_GRU_SAVED_HIDDEN_N);
    const real grad = total_grad_hy(at), grad_n = tanh_backward(grad * (1 - z), n),
               grad_r = sigmoid_backward(grad_n * hidden_n, r),
               grad_z = sigmoid_backward(grad * (hx - n), z);
    put(at, FW_CELL_GRAD_INPUT_GATES, RESET, grad_r);
    put(at, FW_CELL_GRAD_INPUT_GATES, UPDATE, grad_z);
    put(at, FW_CELL_GRAD_INPUT_GATES, NEW, grad_n);
    put(at, FW_CELL_GRAD_HIDDEN_GATES, RESET, grad_r);
    put(at, FW_CELL_GRAD_HIDDEN_GATES, UPDATE, grad_z);
    put(at, FW_CELL_GRAD_HIDDEN_GATES, NEW, grad_n * r);
    put(at, FW_CELL_GRAD_STATE, 0, grad * z);
}

enum { INPUT, FORGET, CANDIDATE, OUTPUT };

FW_INLINE real new_cell(real cx, real i, real f, real g) { return multiply_add(f, cx, i * g); }

FW_INLINE void lstm_update(const place *at) {
    const real g = hyperbolic_tangent(sum_of_gates(at, CANDIDATE));
    const real i = sigmoid(sum_of_gates(at, INPUT)), f = sigmoid(sum_of_gates(at, FORGET));
    put(at, FW_CELL_CY, 0, new_cell(get(at, FW_CELL_STATE, 0), i, f, g));
    if (!at->rows[FW_CELL_SAVE])
        return;
    put(at, FW_CELL_SAVE, INPUT, i);
    put(at, FW_CELL_SAVE, FORGET, f);
    put(at, FW_CELL_SAVE, CANDIDATE, g);
}

FW_INLINE void lstm_output(const place *at) {
    const real squashed = hyperbolic_tangent(get(at, FW_CELL_CY, 0));
    const real o = sigmoid(sum_of_gates(at, OUTPUT));
    put(at, FW_CELL_HY, 0, o * squashed);
    if (at->rows[FW_CELL_SAVE])
        put(at, FW_CELL_SAVE, OUTPUT, o);
}

FW_INLINE void lstm_backward(const place *at) {
    const real i = get_ahead(at, FW_CELL_SAVED, INPUT), f = get_ahead(at, FW_CELL_SAVED, FORGET),
               g = get_ahead(at, FW_CELL_SAVED, CANDIDATE),
               o = get_ahead(at, FW_CELL_SAVED, OUTPUT), cx = get_ahead(at, FW_CELL_SAVED_CX, 0);
    const real squashed = hyperbolic_tangent(
        at->rows[FW_CELL_SAVED_CY] ? get(at, FW_CELL_SAVED_CY, 0) : new_cell(cx, i, f, g));
    const real grad = total_grad_hy(at),
               grad_c = tanh_backward(grad * o, squashed) + get(at, FW_CELL_GRAD_CY, 0);
    put(at, FW_CELL_GRAD_INPUT_GATES, INPUT, sigmoid_backward(grad_c * g, i));
    put(at, FW_CELL_GRAD_INPUT_GATES, FORGET, sigmoid_backward(grad_c * cx, f));
    put(at, FW_CELL_GRAD_INPUT_GATES, CANDIDATE, tanh_backward(grad_c * i, g));
    put(at, FW_CELL_GRAD_INPUT_GATES, OUTPUT, sigmoid_backward(grad * squashed, o));
    put(at, FW_CELL_GRAD_STATE, 0, grad_c * f);
}

typedef enum { FIRST_SWEEP, SECOND_SWEEP, BACKWARD } sweep_kind;

FW_INLINE void apply(fw_cell cell, sweep_kind kind, const place *at) {
    if (cell == FW_LSTM_CELL && kind == BACKWARD)
        lstm_backward(at);
    else if (cell == FW_LSTM_CELL)
        kind == FIRST_SWEEP ? lstm_update(at) : lstm_output(at);
    else if (cell == FW_GRU_CELL && kind == BACKWARD)
        gru_backward(at);
    else if (cell == FW_GRU_CELL)
        kind == FIRST_SWEEP ? gru_reset(at) : gru_update(at);
    else
        kind == BACKWARD ? plain_backward(cell, at) : plain_forward(cell, at);
}

FW_INLINE void sweep(fw_cell cell, sweep_kind kind, const fw_cell_block *restrict block) {
    const int64_t whole = (block->units & -LANES) * (int64_t)sizeof(lane);
    place at = {.gate_step = block->gate_step, .ahead = block->ahead};
    for (int64_t row = 0; row < block->rows; row++) {
        EACH(i, FW_CELL_OPERANDS) at.rows[i] = fw_shift_operand(block->operands[i], row, 0).data;
        at.width = LANES;
        for (at.offset = 0; at.offset < whole; at.offset += sizeof(real))
            apply(cell, kind, &at);
        at.width = block->units & (LANES - 1);
        if (at.width > 0)
            apply(cell, kind, &at);
    }
}

static void tanh_cell(const fw_cell_block *block) { sweep(FW_TANH_CELL, FIRST_SWEEP, block); }
static void relu_cell(const fw_cell_block *block) { sweep(FW_RELU_CELL, FIRST_SWEEP, block); }

static void gru_cell(const fw_cell_block *block) {
    sweep(FW_GRU_CELL, FIRST_SWEEP, block);
    sweep(FW_GRU_CELL, SECOND_SWEEP, block);
}

static void lstm_cell(const fw_cell_block *block) {
    sweep(FW_LSTM_CELL, FIRST_SWEEP, block);
    sweep(FW_LSTM_CELL, SECOND_SWEEP, block);
}

static void tanh_gradients(const fw_cell_block *block) { sweep(FW_TANH_CELL, BACKWARD, block); }
static void relu_gradients(const fw_cell_block *block) { sweep(FW_RELU_CELL, BACKWARD, block); }
static void gru_gradients(const fw_cell_block *block) { sweep(FW_GRU_CELL, BACKWARD, block); }
static void lstm_gradients(const fw_cell_block *block) { sweep(FW_LSTM_CELL, BACKWARD, block); }

const fw_cell_kernels FW_VARIANT(fw_cell_variants) = {{
    [FW_TANH_CELL] = {tanh_cell, tanh_gradients},
    [FW_RELU_CELL] = {relu_cell, relu_gradients},
    [FW_GRU_CELL] = {gru_cell, gru_gradients},
    [FW_LSTM_CELL] = {lstm_cell, lstm_gradients},
}};
