// Scaled dot-product attention, softmax(scale Q K^T + mask) V, and its gradients.
//
// Tensors are [batch, heads, length, width], with any strides and no empty axis. Consecutive heads
// of queries may share a head of keys and values. A query whose keys are all masked gives zeros,
// and a logsumexp of 0.
#pragma once

#include "runtime/job.h"

// A job's tensors. The forward's end with its two outputs, and the backward has three.
enum {
    FW_QUERY,
    FW_KEY,
    FW_VALUE,
    FW_MASK, // Floats that broadcast to the scores. It may be absent.
    FW_KEEP, // For dropout, a bool for each score. It may be absent.
    FW_ATTENDED,
    // [batch, heads, length], in the compute dtype. With dropout a last axis keeps its two terms
    // apart: the largest score, and the logarithm of the total. So a vast mask cannot swamp the
    // second.
    FW_LOGSUMEXP,
    FW_GRAD_ATTENDED,
    FW_GRAD_QUERY,
    FW_GRAD_KEY,
    FW_GRAD_VALUE,
    FW_ATTENTION_TENSORS
};

typedef struct {
    double scale;
    double keep_scale;    // Of the probabilities that dropout keeps. Without dropout it is 1.
    bool causal;          // Query i sees the keys up to i.
    bool blind_gives_nan; // For a query whose keys are all masked.
} fw_attention;

fw_scheduler fw_schedule_attention, fw_schedule_attention_backward;
