// Stands in for Android's C library, on top of glibc. `bionic_NAME` here is NAME to an Android
// library; shim.sh passes every other function straight on to glibc.

#define _GNU_SOURCE
#include <errno.h>
#include <locale.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void shim_lacks(const char *name) {
    fprintf(stderr, "the shim has no %s\n", name);
    abort();
}

// The three standard streams are an array of bionic's FILE.
char bionic___sF[3][152];

static FILE *stream(void *file) {
    if (file == bionic___sF[0]) return stdin;
    if (file == bionic___sF[1]) return stdout;
    return file == bionic___sF[2] ? stderr : file;
}

int bionic_fflush(void *file) { return fflush(stream(file)); }
int bionic_fileno(void *file) { return fileno(stream(file)); }
int bionic_fputc(int byte, void *file) { return fputc(byte, stream(file)); }
int bionic_fputs(const char *text, void *file) { return fputs(text, stream(file)); }

size_t bionic_fwrite(const void *items, size_t size, size_t count, void *file) {
    return fwrite(items, size, count, stream(file));
}

int bionic_vfprintf(void *file, const char *format, va_list values) {
    return vfprintf(stream(file), format, values);
}

int bionic_fprintf(void *file, const char *format, ...) {
    va_list values;
    va_start(values, format);
    int length = vfprintf(stream(file), format, values);
    va_end(values);
    return length;
}

int bionic___android_log_vprint(int level, const char *tag, const char *format, va_list values) {
    return vfprintf(stderr, format, values);
}

int bionic___android_log_print(int level, const char *tag, const char *format, ...) {
    va_list values;
    va_start(values, format);
    int length = vfprintf(stderr, format, values);
    va_end(values);
    return length;
}

long bionic_sysconf(int name) {
    switch (name) {
    case 0x27:
    case 0x28: return sysconf(_SC_PAGESIZE);
    case 0x60: return sysconf(_SC_NPROCESSORS_CONF);
    case 0x61: return sysconf(_SC_NPROCESSORS_ONLN);
    case 0x62: return sysconf(_SC_PHYS_PAGES);
    case 0x63: return sysconf(_SC_AVPHYS_PAGES);
    default: return -1;
    }
}

// bionic's mutex has 40 bytes. On arm64 glibc uses no more than those, but clears 48.
int bionic_pthread_mutex_init(void *mutex, const pthread_mutexattr_t *attributes) {
    pthread_mutex_t made;
    int error = pthread_mutex_init(&made, attributes);
    memcpy(mutex, &made, 40);
    return error;
}

// The masks differ, and bionic has only the C locale.
locale_t bionic_newlocale(int mask, const char *name, locale_t base) {
    return newlocale(LC_ALL_MASK, "C", NULL);
}

int *bionic___errno(void) { return &errno; }
char *bionic___strchr_chk(const char *text, int byte, size_t room) { return strchr(text, byte); }
size_t bionic___strlen_chk(const char *text, size_t room) { return strlen(text); }
int bionic___system_property_get(const char *name, char *value) { return *value = 0; }
void bionic_android_set_abort_message(const char *message) { fprintf(stderr, "%s\n", message); }

// Cactus reports its use to a server. With these in curl's place, it cannot.
int bionic_curl_global_init(long flags) { return 1; }
void bionic_curl_global_cleanup(void) {}
void *bionic_curl_easy_init(void) { return NULL; }
