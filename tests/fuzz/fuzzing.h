// What the fuzzers share, besides their choices.
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include <fatwood/fatwood.h>

static const char *subject = ""; // What is being tried.

static void demand(bool holds, const char *claim) {
    if (holds)
        return;
    fprintf(stderr, "%s: not so that %s (%s)\n", subject, claim, fw_last_error());
    abort();
}

static void run_in_turn(void *context, int workers, fw_work *work, void *job) {
    (void)context;
    while (workers-- > 0)
        work(job, workers);
}
