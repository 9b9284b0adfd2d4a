/* Code that is loaded with RTLD_DEEPBIND, or into a namespace of its own, binds straight to the
 * driver. Changing how it is loaded could break the program, so the process is only marked, where
 * the guard reads it: in its list of mappings. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/loader.h"
#include "hooks/jump.h"

#define MARK "aliquot-bypassed" /* `aliquot/enforce/processes.py` looks for it */
#define CLOSE_ON_EXEC 1u

static void mark_process(void) {
    static atomic_flag marked = ATOMIC_FLAG_INIT;
    if (atomic_flag_test_and_set(&marked))
        return;
    int error_number = errno, fd = (int)syscall(SYS_memfd_create, MARK, CLOSE_ON_EXEC);
    if (fd < 0 || mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, fd, 0) == MAP_FAILED)
        atomic_flag_clear(&marked);
    if (fd >= 0)
        close(fd);
    errno = error_number;
}

__attribute__((used)) BEFORE_SANITIZERS void *choose_dlopen(const char *path, int flags) {
    if (path && flags & RTLD_DEEPBIND && !(flags & RTLD_NOLOAD))
        mark_process();
    return libc_dlopen();
}
BY_JUMP(dlopen, choose_dlopen);

__attribute__((used)) void *choose_dlmopen(Lmid_t space, const char *path, int flags) {
    if (path && (space != LM_ID_BASE || flags & RTLD_DEEPBIND) && !(flags & RTLD_NOLOAD))
        mark_process();
    return libc_dlmopen();
}
BY_JUMP(dlmopen, choose_dlmopen);
