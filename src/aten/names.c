#include "aten/names.h"

#include <ctype.h>
#include <stdio.h>

#include "aten/operands.h"
#include "base/status.h"
#include "base/util.h"

enum { LONGEST_NAME = 80 };

// Levenshtein's distance, in which case does not count. It reads the start of a long `given`.
static int edit_distance(const char *given, const char *known) {
    const int length = (int)strnlen(given, LONGEST_NAME);
    int row[LONGEST_NAME + 1];
    for (int i = 0; i <= length; i++)
        row[i] = i;
    for (; *known; known++) {
        int diagonal = row[0]++;
        for (int i = 1; i <= length; i++) {
            const bool differs = tolower((unsigned char)given[i - 1]) != tolower(*known);
            const int best = (int)fw_min(diagonal + differs, fw_min(row[i - 1], row[i]) + 1);
            diagonal = row[i];
            row[i] = best;
        }
    }
    return row[length];
}

static const char *without_namespace(const char *name) {
    const char *colon = strrchr(name, ':');
    return colon ? colon + 1 : name;
}

static fw_status refuse_name(const char *name) {
    const char *nearest = "";
    int least = INT32_MAX;
    for (size_t i = 0; fw_callable_overload(i); i++) {
        const fw_overload *each = fw_callable_overload(i);
        const char *known = strchr(name, '.') ? each->name : each->bare_name;
        const int distance = edit_distance(without_namespace(name), without_namespace(known));
        if (distance < least) {
            least = distance;
            nearest = known;
        }
    }
    return fw_set_error(FW_ERROR_NOT_FOUND, "%.*s: no such operator. The nearest is %s",
                        LONGEST_NAME, name, nearest);
}

static bool takes(const fw_overload *overload, const fw_arg *args, size_t arg_count) {
    bool fits = arg_count >= (size_t)overload->required_count &&
                arg_count <= (size_t)overload->parameter_count;
    for (size_t i = 0; fits && i < arg_count; i++)
        fits = fw_is_right_kind(&overload->op->parameters[i], &args[i]);
    return fits;
}

static fw_status refuse_arguments(const fw_overload *first) {
    char list[FW_MESSAGE_SIZE] = "";
    for (const fw_overload *each = first; each; each = each->next) {
        const size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "\n  %s", each->signature);
    }
    return fw_set_error(FW_ERROR_PARAMETER, "%s: the arguments fit none of these overloads:%s",
                        first->bare_name, list);
}

fw_status fw_choose_overload(const char *name, const fw_arg *args, size_t arg_count,
                             const fw_overload **overload) {
    const fw_overload *first = *overload = fw_find_callable(name);
    if (!first)
        return refuse_name(name);
    // With nothing to choose, the overload's own checks say best what is wrong.
    if (!first->next || !args || strchr(name, '.'))
        return FW_OK;
    for (; *overload; *overload = (*overload)->next)
        if (takes(*overload, args, arg_count))
            return FW_OK;
    return refuse_arguments(first);
}
