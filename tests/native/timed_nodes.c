// Decodes with llama.cpp on one thread, and prints the CPU time of its products with each kind of
// weight, as its evaluation callback sees them: timed_nodes MODEL.

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "llama.h"

enum { STEPS = 100, MAX_KINDS = 16 };

static struct { char name[GGML_MAX_NAME + 8]; long long time_ns, nodes; } kinds[MAX_KINDS];
// A reshape computes nothing, so its time is what running any node alone costs.
static long long reshape_ns, reshapes;

static long long cpu_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void add(const char *weight, long long time_ns) {
    char name[sizeof kinds->name];
    if (strncmp(weight, "blk.", 4) == 0) snprintf(name, sizeof name, "blk.*%s", strchr(weight + 4, '.'));
    else snprintf(name, sizeof name, "%s", weight);
    int kind = 0;
    while (kinds[kind].name[0] && strcmp(kinds[kind].name, name) != 0) kind++;
    strcpy(kinds[kind].name, name);
    kinds[kind].time_ns += time_ns;
    kinds[kind].nodes++;
}

// It asks to see every node, so that each is computed alone, between two of these calls.
static bool on_node(struct ggml_tensor *node, bool is_before, void *unused) {
    static long long began_ns;
    if (is_before) {
        began_ns = cpu_ns();
    } else if (node->op == GGML_OP_RESHAPE) {
        reshape_ns += cpu_ns() - began_ns;
        reshapes++;
    } else if (node->op == GGML_OP_MUL_MAT && strstr(node->src[0]->name, ".weight")) {
        add(node->src[0]->name, cpu_ns() - began_ns);
    }
    return true;
}

int main(int count, char **arguments) {
    llama_backend_init();
    struct llama_model *model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = 256;
    options.n_threads = options.n_threads_batch = 1;
    options.cb_eval = on_node;
    struct llama_context *context = llama_init_from_model(model, options);
    for (llama_token token = 100; token < 100 + STEPS; token++)
        if (llama_decode(context, llama_batch_get_one(&token, 1)) != 0) return 1;
    for (int kind = 0; kinds[kind].name[0]; kind++)
        printf("%s %lld\n", kinds[kind].name, kinds[kind].time_ns - kinds[kind].nodes * reshape_ns / reshapes);
    return 0;
}
