// Answers a prompt as Cactus's React Native binding does. Usage: cactus-rn MODEL_FOLDER
//
// It is part of the library, as that binding is.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cactus_ffi.h"

static const char MESSAGES[] = "[{\"role\":\"user\",\"content\":\"Rivers?\"}]";
static const char OPTIONS[] = "{\"max_tokens\":6,\"temperature\":0,\"confidence_threshold\":0,"
                              "\"auto_handoff\":false,\"telemetry_enabled\":false}";

static long count_of(const char *response, const char *key) {
    const char *found = strstr(response, key);
    return found ? atol(found + strlen(key)) : -1;
}

int main(int count, char **arguments) {
    static char response[1 << 16];
    cactus_model_t model = count == 2 ? cactus_init(arguments[1], NULL, false) : NULL;
    if (!model) return 1;
    int length = cactus_complete(model, MESSAGES, response, sizeof response, OPTIONS, NULL, NULL,
                                 NULL, NULL, 0);
    puts(response);
    // The prompt's last token goes through `decode` alone, and draws the answer's first.
    printf("own prefill tokens: %ld\n", count_of(response, "\"prefill_tokens\":") - 1);
    printf("own decode tokens: %ld\n", count_of(response, "\"decode_tokens\":"));
    cactus_destroy(model);
    return length < 0;
}
