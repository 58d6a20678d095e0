// The kernels of the reductions. Each folds a tile with dense rows into partial results, either
// along each row or across the rows. A partial result has one or two parts.
#pragma once

#include "fatwood/tensor.h"

typedef enum {
    // Totals. Their parts are float64, or int64 for integers.
    FW_SUM,
    FW_PRODUCT,
    FW_SQUARES,
    FW_MAGNITUDES,
    FW_NUMBERS,   // The sum of what is not NaN.
    FW_MOMENTS,   // Of d = x - centre: the sum of d, and of its square.
    FW_COMOMENTS, // The sum of y, and of y d.
    // Extremes. Their parts are of the compute dtype, or an int64 index. A NaN beats any number.
    FW_LARGEST,
    FW_SMALLEST,
    FW_RANGE,         // The smallest, and the largest.
    FW_FIRST_LARGEST, // It, and its index.
    FW_FIRST_SMALLEST,
    FW_REDUCER_COUNT,
} fw_reducer;

// What becomes of totals. The last two leave the mean in the second part.
typedef enum { FW_AS_FOLDED, FW_MEAN, FW_ROOT, FW_VARIANCE, FW_DEVIATION } fw_finish;

// A tile has at least a group of columns. A fold across has so few rows that a lane can number
// them, and uses a group of elements after each array of results.
enum { FW_FOLD_GROUP_BYTES = 64, FW_FOLD_ROWS = 8 };

typedef struct {
    const char *x, *y;
    int64_t x_step, y_step; // Bytes from one row to the next.
    int64_t rows, columns;
    fw_dtype storage;
    const double *centres;           // One for each result. The compute dtype holds them exactly.
    int64_t first_index, index_step; // Of the elements that go into a result.
    char *parts[2];                  // Each is an array of results.
    char *scratch;                   // As large as one of those.
} fw_fold;

typedef struct {
    void (*along)(const fw_fold *fold), (*across)(const fw_fold *fold);
    // Makes each of `into` the partial result of itself and of a later one.
    void (*merge)(char *const *into, char *const *later, int64_t count);
} fw_folder;

typedef struct {
    fw_folder folders[FW_REDUCER_COUNT];
    // `count` is of the elements in a result. `parameter` is a root's order, or a correction.
    void (*finish)(fw_finish how, double count, double parameter, const double *centres,
                   char *const *parts, int64_t results);
} fw_folders;
