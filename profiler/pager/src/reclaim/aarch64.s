// The borrowed thread enters here, with the `Scratch` in x5. It leaves its flags alone.
    mov x8, #{set_mask}         // the agent inherits this mask, so no handler ever runs on it
    mov x0, #{replace}
    add x1, x5, #{all_signals}
    add x2, x5, #{own_signals}
    mov x3, #8
    svc #0
    mov x8, #{clone}
    movz x0, #({as_thread} & 0xffff)
    movk x0, #({as_thread} >> 16), lsl #16
    mov x1, x5
    add x2, x5, #{tid}
    svc #0
    cbz x0, 8f
    mov x8, #{set_mask}
    mov x0, #{replace}
    add x1, x5, #{own_signals}
    mov x2, #0
    svc #0
    b 9f
// The agent; see `agent.rs`. Its stack pointer stays at the `Scratch`.
8:  mov x8, #{prctl}
    mov x0, #{set_name}
    add x1, sp, #{name}
    svc #0
    ldr x9, [sp, #{descriptors}]
3:  mov x8, #{close}
    mov x0, x9
    svc #0
    subs x9, x9, #1
    b.pl 3b
    mov x8, #{openat}           // requests, as descriptor 0
    add x1, sp, #{requests_path}
    mov x2, #{read_only}
    svc #0
    mov x8, #{openat}           // answers, as descriptor 1
    add x1, sp, #{answers_path}
    mov x2, #{write_only}
    svc #0
    add x10, sp, #{undo}
    mov x11, x10
4:  mov x8, #{read}
    mov x0, #0
    mov x1, sp
    mov x2, #24
    svc #0
    cmp x0, #24
    b.ne 6f
    ldp x0, x1, [sp]
    ldr x2, [sp, #16]
    cbz x1, 5f
    cmp x2, #{random}
    b.ne 2f
    stp x0, x1, [x11], #16      // to be undone at the end
2:  mov x8, #{madvise}
    svc #0
    b 4b
5:  mov x8, #{write}
    mov x0, #1
    mov x1, sp
    mov x2, #1
    svc #0
    b 4b
6:  cmp x11, x10
    b.eq 7f
    ldp x0, x1, [x11, #-16]!
    mov x8, #{madvise}
    mov x2, #{normal}
    svc #0
    b 6b
7:  mov x8, #{exit}
    mov x0, #0
    svc #0
9:                              // the borrowed thread's way back is appended here
