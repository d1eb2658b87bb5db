/* Phase markers for faultscope, in C, C++ and JNI code on Linux and Android. MIT licence.
 *
 *     faultscope_phase("prefill", prompt_tokens);
 *     faultscope_phase("decode", 0);
 *     for (...) faultscope_step(1);
 *     faultscope_phase("idle", 0);
 *
 * Call each before its work begins. Untraced, they do nothing. They keep no state, so any thread
 * may call them, and they leave errno as it was. */
#ifndef FAULTSCOPE_H
#define FAULTSCOPE_H

#include <errno.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

/* A profiler answers within milliseconds. One that is stopped must not hold the program for ever. */
#define FAULTSCOPE_PATIENCE_SECONDS 5

/* Sends one line of the marker protocol, with its newline, and waits for the answer. */
static inline void faultscope_send(const char *line) {
    const int saved_errno = errno;
    const char *path = getenv("FAULTSCOPE_SOCKET");
    struct timeval patience = {FAULTSCOPE_PATIENCE_SECONDS, 0};
    struct sockaddr_un address;
    size_t length = offsetof(struct sockaddr_un, sun_path) + 1;
    char answer[256];
    int profiler = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

    memset(&address, 0, sizeof address);
    address.sun_family = AF_UNIX;
    if (path && strlen(path) < sizeof address.sun_path) {
        memcpy(address.sun_path, path, strlen(path));
        length += strlen(path);
    } else {
        /* A process that was attached to is served at an abstract address, which begins with 0. */
        length += (size_t)snprintf(address.sun_path + 1, sizeof address.sun_path - 1,
                                   "faultscope-%d", (int)getpid());
    }
    if (profiler >= 0) {
        setsockopt(profiler, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
        setsockopt(profiler, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
        if (connect(profiler, (struct sockaddr *)&address, (socklen_t)length) == 0 &&
            send(profiler, line, strlen(line), MSG_NOSIGNAL) > 0) {
            while (recv(profiler, answer, sizeof answer, 0) < 0 && errno == EINTR) {
            }
        }
        close(profiler);
    }
    errno = saved_errno;
}

/* Begins a phase, whose name is one word. With 0 tokens, no count is given. */
static inline void faultscope_phase(const char *name, unsigned long tokens) {
    char line[320];
    if (tokens) {
        snprintf(line, sizeof line, "phase %.256s tokens=%lu\n", name, tokens);
    } else {
        snprintf(line, sizeof line, "phase %.256s\n", name);
    }
    faultscope_send(line);
}

/* Begins a step of the present phase. With 0 tokens, no count is given. */
static inline void faultscope_step(unsigned long tokens) {
    char line[40];
    snprintf(line, sizeof line, "step tokens=%lu\n", tokens);
    faultscope_send(tokens ? line : "step\n");
}

#endif
