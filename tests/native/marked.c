/* Marks its phases with the header, and fails if that changes errno. */
#include "faultscope.h"

int main(void) {
    errno = EDOM;
    faultscope_phase("prefill", 7);
    faultscope_phase("decode", 0);
    for (int token = 0; token < 3; token++) faultscope_step(1);
    faultscope_phase("idle", 0);
    return errno != EDOM;
}
