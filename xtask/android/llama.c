// Answers a prompt with an Android build of llama.cpp. Usage: PROGRAM MODEL TOKENS
//
// One of the packages has no header, so the little that is needed is declared here.

#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Both kinds of options are passed in memory, where spare room at the end does no harm.
struct options {
    uint32_t context_tokens;
    char rest[508];
};
struct batch {
    int32_t count;
    void *arrays[6];
};

void llama_backend_init(void);
void llama_log_set(void (*)(int, const char *, void *), void *);
struct options llama_model_default_params(void);
struct options llama_context_default_params(void);
void *llama_model_load_from_file(const char *, struct options);
void *llama_init_from_model(void *, struct options);
void llama_set_n_threads(void *, int32_t, int32_t);
void *llama_model_get_vocab(void *);
int32_t llama_vocab_n_tokens(void *);
int32_t llama_tokenize(void *, const char *, int32_t, int32_t *, int32_t, bool, bool);
int32_t llama_token_to_piece(void *, int32_t, char *, int32_t, int32_t, bool);
struct batch llama_batch_get_one(int32_t *, int32_t);
float *llama_get_logits_ith(void *, int32_t);
void llama_perf_context_print(void *);

#ifdef DECODE_IS_INLINED
// Link-time optimisation made the library's own callers skip llama_decode.
int context_decode(void *, const struct batch *) __asm__("_ZN13llama_context6decodeERK11llama_batch");
static int llama_decode(void *context, struct batch batch) { return context_decode(context, &batch); }
#else
int llama_decode(void *, struct batch);
#endif

static void print_log(int level, const char *text, void *unused) { fputs(text, stderr); }

// Decodes the tokens, and gives the likeliest next one.
static int32_t next_token(void *context, void *vocabulary, int32_t *tokens, int32_t count) {
    if (llama_decode(context, llama_batch_get_one(tokens, count))) exit(1);
    const float *logits = llama_get_logits_ith(context, -1);
    int32_t best = 0;
    for (int32_t token = llama_vocab_n_tokens(vocabulary) - 1; token > 0; token--)
        if (logits[token] > logits[best]) best = token;
    char piece[64];
    printf("%.*s", llama_token_to_piece(vocabulary, best, piece, sizeof piece, 0, false), piece);
    return best;
}

int main(int count, char **arguments) {
    // It is long enough to time.
    static const char prompt[] = "Rivers have carried people and their goods across the continent for "
                                 "thousands of years. The three longest rivers of Europe are";
    if (count != 3) return 2;
    llama_log_set(print_log, NULL);
    llama_backend_init();
    void *model = llama_model_load_from_file(arguments[1], llama_model_default_params());
    struct options options = llama_context_default_params();
    options.context_tokens = 256;
    // `no_perf` moves between releases, but stays third from the end of the flags that are on.
    char *no_perf = memmem(options.rest, sizeof options.rest, "\1\1\1", 4);
    if (no_perf) *no_perf = false;
    void *context = model ? llama_init_from_model(model, options) : NULL;
    if (!context) return 1;
    llama_set_n_threads(context, 1, 1);

    void *vocabulary = llama_model_get_vocab(model);
    int32_t tokens[64];
    int32_t length = llama_tokenize(vocabulary, prompt, strlen(prompt), tokens, 64, true, false);
    int32_t token = next_token(context, vocabulary, tokens, length);
    for (int left = atoi(arguments[2]); left > 1; left--)
        token = next_token(context, vocabulary, &token, 1);
    puts("");
    llama_perf_context_print(context);
    return 0;
}
