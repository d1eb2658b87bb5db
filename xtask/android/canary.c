// On arm64, bionic keeps the stack's canary where glibc puts a program's first thread-local
// variables, so those must be unused.
__thread char canary_room[64];
