/* glibc's `dlsym`, `dlopen` and `dlmopen` answer by their caller's return address, so they must be
 * reached by a jump. C cannot promise one at every optimisation level.
 *
 * This defines `name`. It calls `choose` with its own arguments, three at most, and then jumps to
 * the function that `choose` returns. */
#pragma once

#if defined(__x86_64__)
#define JUMP_TO_CHOSEN(choose)                                                                     \
    "endbr64\n push %rdi\n push %rsi\n push %rdx\n call " #choose "\n"                             \
    "pop %rdx\n pop %rsi\n pop %rdi\n jmp *%rax\n"
#elif defined(__aarch64__)
#define JUMP_TO_CHOSEN(choose)                                                                     \
    "hint 34\n stp x29, x30, [sp, #-48]!\n stp x0, x1, [sp, #16]\n str x2, [sp, #32]\n"            \
    "bl " #choose "\n mov x16, x0\n ldr x2, [sp, #32]\n ldp x0, x1, [sp, #16]\n"                   \
    "ldp x29, x30, [sp], #48\n br x16\n"
#else
#error "The limiter runs on x86-64 and arm64."
#endif

#define BY_JUMP(name, choose)                                                                      \
    __asm__(".pushsection .text\n .globl " #name "\n .type " #name                                 \
            ", %function\n .balign 16\n" #name                                                     \
            ":\n" JUMP_TO_CHOSEN(choose) ".size " #name ", . - " #name "\n .popsection\n")
