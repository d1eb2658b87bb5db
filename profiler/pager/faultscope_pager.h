/* faultscope's pager for an app or an engine that starts it itself, on Linux and Android. MIT licence.
 *
 *     faultscope_pager pager;
 *     faultscope_pager_start(&pager, "/path/to/faultscope", "model.gguf");
 *     ... load the model, and run it ...
 *     faultscope_pager_stop(&pager);
 *
 * The pager runs as a child process, with the same policy as `faultscope pin`. It needs neither root
 * nor ptrace, because a thread that this header starts releases the app's pages for it. */
#ifndef FAULTSCOPE_PAGER_H
#define FAULTSCOPE_PAGER_H

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __cplusplus
extern "C" {
#endif
extern char **environ;
#ifdef __cplusplus
}
#endif

/* The pager never turns readahead off for more ranges than this. */
#define FAULTSCOPE_MAX_RANDOM_RANGES 64

/* It must stay at its address from start to stop. */
typedef struct {
    pid_t process;
    pthread_t agent;
    int line;
} faultscope_pager;

/* Gives the advice that the pager asks for. A request of length 0 asks for an answer. */
static inline void *faultscope_pager_serve(void *started) {
    const int line = ((faultscope_pager *)started)->line;
    struct {
        uint64_t address, length, advice;
    } request, to_undo[FAULTSCOPE_MAX_RANDOM_RANGES];
    int count = 0;

    while (recv(line, &request, sizeof request, MSG_WAITALL) == (ssize_t)sizeof request) {
        if (request.length == 0) {
            send(line, "", 1, MSG_NOSIGNAL);
            continue;
        }
        madvise((void *)(uintptr_t)request.address, request.length, (int)request.advice);
        if (request.advice == MADV_RANDOM && count < FAULTSCOPE_MAX_RANDOM_RANGES) {
            to_undo[count++] = request;
        }
    }
    while (count-- > 0) {
        madvise((void *)(uintptr_t)to_undo[count].address, to_undo[count].length, MADV_NORMAL);
    }
    return NULL;
}

static inline void faultscope_pager_end_process(pid_t process) {
    kill(process, SIGTERM);
    while (waitpid(process, NULL, 0) < 0 && errno == EINTR) {
    }
}

/* Call it before loading `model`, which is a file or a folder. `faultscope` is the program's path.
 * Returns 0, or an error number, in which case there is nothing to stop. */
static inline int faultscope_pager_start(faultscope_pager *pager, const char *faultscope, const char *model) {
    char pid[16];
    const char *words[] = {"faultscope", "pin", "--role", "app", "--pid", pid, "--model", model, NULL};
    posix_spawn_file_actions_t actions;
    sigset_t all, before;
    int ends[2], error;

    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        return errno;
    }
    snprintf(pid, sizeof pid, "%d", (int)getpid());
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    error = posix_spawn(&pager->process, faultscope, &actions, NULL, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    pager->line = ends[0];
    if (error == 0) {
        /* The pager reads a mixture's routes from this process, which Yama allows only if asked. */
        prctl(PR_SET_PTRACER, (unsigned long)pager->process, 0UL, 0UL, 0UL);
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        error = pthread_create(&pager->agent, NULL, faultscope_pager_serve, pager);
        pthread_sigmask(SIG_SETMASK, &before, NULL);
        if (error != 0) {
            faultscope_pager_end_process(pager->process);
        }
    }
    if (error != 0) {
        close(pager->line);
    }
    return error;
}

/* The pager also ends by itself when the app does. */
static inline void faultscope_pager_stop(faultscope_pager *pager) {
    faultscope_pager_end_process(pager->process);
    pthread_join(pager->agent, NULL);
    close(pager->line);
}

#endif
