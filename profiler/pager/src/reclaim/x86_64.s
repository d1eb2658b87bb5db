// The borrowed thread enters here, with the `Scratch` in r9. It leaves its flags alone.
    mov eax, {set_mask}         // the agent inherits this mask, so no handler ever runs on it
    mov edi, {replace}
    lea rsi, [r9 + {all_signals}]
    lea rdx, [r9 + {own_signals}]
    mov r10d, 8
    syscall
    mov eax, {clone}
    mov edi, {as_thread}
    mov rsi, r9
    lea rdx, [r9 + {tid}]
    syscall
    mov rcx, rax
    jrcxz 2f
    mov eax, {set_mask}
    mov edi, {replace}
    lea rsi, [r9 + {own_signals}]
    mov edx, 0
    syscall
    jmp 9f
// The agent; see `agent.rs`. Its stack pointer stays at the `Scratch`.
2:  mov eax, {prctl}
    mov edi, {set_name}
    lea rsi, [rsp + {name}]
    syscall
    mov rdi, [rsp + {descriptors}]
3:  mov eax, {close}
    syscall
    dec rdi
    jns 3b
    mov eax, {openat}           // requests, as descriptor 0
    lea rsi, [rsp + {requests_path}]
    mov edx, {read_only}
    syscall
    mov eax, {openat}           // answers, as descriptor 1
    lea rsi, [rsp + {answers_path}]
    mov edx, {write_only}
    syscall
    lea rbx, [rsp + {undo}]
4:  mov eax, {read}
    xor edi, edi
    mov rsi, rsp
    mov edx, 24
    syscall
    cmp rax, 24
    jne 6f
    mov rdi, [rsp]
    mov rsi, [rsp + 8]
    mov rdx, [rsp + 16]
    test rsi, rsi
    jz 5f
    mov eax, {madvise}
    syscall
    cmp edx, {random}
    jne 4b
    mov [rbx], rdi              // to be undone at the end
    mov [rbx + 8], rsi
    add rbx, 16
    jmp 4b
5:  mov eax, {write}
    mov edi, 1
    mov rsi, rsp
    mov edx, 1
    syscall
    jmp 4b
6:  lea rax, [rsp + {undo}]
    cmp rbx, rax
    je 7f
    sub rbx, 16
    mov eax, {madvise}
    mov rdi, [rbx]
    mov rsi, [rbx + 8]
    mov edx, {normal}
    syscall
    jmp 6b
7:  mov eax, {exit}
    xor edi, edi
    syscall
9:                              // the borrowed thread's way back is appended here
