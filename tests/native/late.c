/* With LIBRARY defined, an engine under llama.cpp's older names; else a program that loads it late. */
#include <dlfcn.h>

struct batch {
    int tokens;
    void *arrays[6];
};

#ifdef LIBRARY
void llama_load_model_from_file(void) {}
void llama_kv_cache_clear(void) {}
int llama_decode(void *context, struct batch batch) { return context == batch.arrays[0]; }

void generate(void) {
    llama_load_model_from_file();
    llama_decode(0, (struct batch){.tokens = 2});
    llama_kv_cache_clear();
    llama_decode(0, (struct batch){.tokens = 7});
    llama_decode(0, (struct batch){.tokens = 1});
}
#else
int main(void) {
    ((void (*)(void))dlsym(dlopen("./libengine.so", RTLD_NOW), "generate"))();
    return 0;
}
#endif
