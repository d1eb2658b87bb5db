// Prints the bytes a second at which OpenMP's threads sum an array far larger than any cache. Like
// STREAM's kernels it is a plain loop; unlike them it only reads, as inference does.

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 64 << 20, ROUNDS = 7, LINE_BYTES = 64 };

static int ascending(const void *one, const void *other) {
    return (*(const double *)one > *(const double *)other) - (*(const double *)one < *(const double *)other);
}

int main(void) {
    // In memory from malloc, a wide load would span two cache lines, and that would set the speed.
    long *words = aligned_alloc(LINE_BYTES, WORDS * sizeof *words), sum = 0;
    double speeds[ROUNDS];
#pragma omp parallel for
    for (long index = 0; index < WORDS; index++) words[index] = 1;
    for (int round = 0; round < ROUNDS; round++) {
        double began = omp_get_wtime();
#pragma omp parallel for reduction(+ : sum)
        for (long index = 0; index < WORDS; index++) sum += words[index];
        speeds[round] = WORDS * sizeof *words / (omp_get_wtime() - began);
    }
    qsort(speeds, ROUNDS, sizeof *speeds, ascending);
    printf("%.0f\n", speeds[ROUNDS / 2]);
    return sum != (long)WORDS * ROUNDS;
}
