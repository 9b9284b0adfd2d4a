/* A stub for each name that a program can link to, and for each function that it looks up.
 *
 * A stub does not know its function's parameters. So it passes on all that any has: the integer
 * registers, two for floats, and 16 words of the stack. The driver parks only on x86-64. */
#include <string.h>

#include "core/behind_gate.h"
#include "core/loader.h"
#include "gate.h"
#include "names.h"
#include "sizes.h"

#define UNNAMED 2048 /* The driver has about 750 functions. */
#define STUB_BYTES 16
#define TEXT(number) #number
#define AS_TEXT(number) TEXT(number)

_Static_assert(sizeof(struct entry) == 24, "the assembly below has this size");
__attribute__((used)) struct entry unnamed_entries[UNNAMED];
__attribute__((visibility("hidden"))) extern const char unnamed_stubs[];

/* Link-time optimisation does not see what assembly calls. */
__attribute__((used)) struct passage enter_from_stub(struct entry *entry) {
    return gate_enter(entry);
}

__attribute__((used)) int leave_from_stub(int result, struct usage_slot *slot) {
    gate_leave(slot);
    return result;
}

/* clang-format off */
#define EACH_REGISTER(X)                                                                           \
    X("%rdi", 8) X("%rsi", 16) X("%rdx", 24) X("%rcx", 32) X("%r8", 40) X("%r9", 48)               \
    X("%xmm0", 56) X("%xmm1", 64)
#define SAVE(name, at) "movq " name ", -" #at "(%rbp)\n"
#define RESTORE(name, at) "movq -" #at "(%rbp), " name "\n"

/* %r11 has the entry. */
__asm__(".pushsection .text\n"
        "through_the_gate:\n"
        ".cfi_startproc\n"
        "push %rbp\n .cfi_def_cfa_offset 16\n .cfi_offset %rbp, -16\n"
        "mov %rsp, %rbp\n .cfi_def_cfa_register %rbp\n"
        "sub $208, %rsp\n"
        EACH_REGISTER(SAVE)
        "mov %r11, %rdi\n call enter_from_stub\n mov %rdx, -72(%rbp)\n"
        ".irp at, 0, 16, 32, 48, 64, 80, 96, 112\n"
        "movups 16 + \\at(%rbp), %xmm0\n movups %xmm0, \\at(%rsp)\n"
        ".endr\n"
        EACH_REGISTER(RESTORE)
        "call *%rax\n"
        "mov %eax, %edi\n mov -72(%rbp), %rsi\n call leave_from_stub\n"
        "leave\n .cfi_def_cfa %rsp, 8\n ret\n"
        ".cfi_endproc\n"

        ".balign 16\n .globl unnamed_stubs\n .hidden unnamed_stubs\n unnamed_stubs:\n"
        ".set .Lnumber, 0\n"
        ".rept " AS_TEXT(UNNAMED) "\n"
        "endbr64\n lea unnamed_entries + 24 * .Lnumber(%rip), %r11\n jmp through_the_gate\n"
        ".balign 16\n .set .Lnumber, .Lnumber + 1\n"
        ".endr\n"

        ".irp name, " DRIVER_NAMES "\n"
        ".pushsection .rodata\n .Lname_\\name: .asciz \"\\name\"\n .popsection\n"
        ".pushsection .data\n .balign 8\n"
        ".Lentry_\\name: .quad 0, .Lname_\\name, 0\n .popsection\n"
        ".globl \\name\n .type \\name, @function\n"
        "\\name: endbr64\n lea .Lentry_\\name(%rip), %r11\n jmp through_the_gate\n"
        ".size \\name, . - \\name\n"
        ".endr\n"
        ".popsection\n");
/* clang-format on */

/* NCCL is mapped into every PyTorch process, but looks the driver up only once it is used. */
static bool is_nccl(const void *code) {
    const char *path = path_of(code), *slash = strrchr(path, '/');
    return strncmp(slash ? slash + 1 : path, "libnccl", strlen("libnccl")) == 0;
}

void *aliquot_behind_gate(const char *name, void *function, const void *caller) {
    if (caller && is_nccl(caller))
        gate_mark(USES_NCCL);
    uint64_t first = (uintptr_t)function * GOLDEN_RATIO >> 32;
    for (unsigned step = 0; step < UNNAMED; step++) {
        uint64_t number = (first + step) % UNNAMED;
        void *taken = NULL;
        if (atomic_compare_exchange_strong(&unnamed_entries[number].function, &taken, function) ||
            taken == function) {
            unnamed_entries[number].traits |= traits_of(name);
            return (void *)(unnamed_stubs + number * STUB_BYTES);
        }
    }
    return function;
}
