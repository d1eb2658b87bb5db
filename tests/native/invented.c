// An engine that faultscope has never heard of. Its weights have no known header or suffix. With
// --pack it writes them to a cache file and computes from that; otherwise it reads them in.
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BYTES = 16 << 20 };
static volatile char *weights;

__attribute__((noipa)) void acme_load(int packs) {
    int model = open("brain.acme", O_RDONLY);
    if (packs) {
        int cache = open("brain.packed", O_RDWR | O_CREAT | O_EXCL, 0644);
        if (cache < 0)
            cache = open("brain.packed", O_RDONLY);
        else if (write(cache, mmap(0, BYTES, PROT_READ, MAP_SHARED, model, 0), BYTES) != BYTES)
            exit(1);
        weights = mmap(0, BYTES, PROT_READ, MAP_SHARED, cache, 0);
    } else if (read(model, (char *)(weights = malloc(BYTES)), BYTES) != BYTES) {
        exit(1);
    }
}

__attribute__((noipa)) void acme_forward(int tokens) {
    for (int at = 0; at < BYTES; at += 4096)
        (void)weights[at];
}

int main(int count, char **arguments) {
    acme_load(strcmp(arguments[1], "--pack") == 0);
    acme_forward(9);
    for (int token = 0; token < 4; token++)
        acme_forward(1);
}
