/* Maps the file named by its last argument, touches the first 4 MiB, and unmaps it. With a
 * second argument it pauses before that. */
#include <fcntl.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int count, char **arguments) {
    const size_t mapped = 16 << 20, touched = 4 << 20;
    char *model = mmap(NULL, mapped, PROT_READ, MAP_SHARED, open(arguments[count - 1], O_RDONLY), 0);
    for (size_t offset = 0; offset < touched; offset += 4096) {
        (void)*(volatile char *)(model + offset);
    }
    if (count > 2) {
        sleep(1);
    }
    return munmap(model, mapped);
}
