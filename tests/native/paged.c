/* Starts its own pager, and scans `model` eight times. */
#include <fcntl.h>

#include "faultscope_pager.h"

int main(void) {
    faultscope_pager pager;
    if (faultscope_pager_start(&pager, "./no-such-program", "model") != ENOENT) return 1;
    if (faultscope_pager_start(&pager, "./faultscope", "model") != 0) return 2;
    const int file = open("model", O_RDONLY);
    const size_t size = (size_t)lseek(file, 0, SEEK_END);
    const volatile char *model = (const char *)mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    for (size_t read = 0; read < 8 * size; read += 4096) {
        (void)model[read % size];
        if (read % (8 << 20) == 0) usleep(10000);
    }
    faultscope_pager_stop(&pager);
    return 0;
}
