/* Touches 4 MiB of the file that its first argument names. With a second, it leaks memory. */
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static void *sleep_on(void *unused) {
    pause();
    return unused;
}

int main(int count, char **arguments) {
    pthread_t sleeper;
    pthread_create(&sleeper, NULL, sleep_on, NULL);
    char *model = mmap(NULL, 16 << 20, PROT_READ, MAP_SHARED, open(arguments[1], O_RDONLY), 0);
    for (size_t offset = 0; offset < 4 << 20; offset += 4096) {
        (void)*(volatile char *)(model + offset);
    }
    for (int block = 0; count > 2 && block < 100; block++) {
        *(volatile char *)malloc(64) = 1;
    }
    return 0;
}
