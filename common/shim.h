/* How the preloaded shim keeps the application from undoing what we have set up in its process.
 * The references are weak: in a process without the shim, these functions are null. */
#pragma once

#include <signal.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#define UROCE_SHIM __attribute__((weak, visibility("default")))

/* From now on, closing `fd` through libc does nothing, and dup2 onto it fails with EBUSY. If it
 * `may_move`, it gets a number that the application is unlikely to want. Returns its number,
 * and the caller closes the old one: ThreadSanitizer would not see the shim do that. */
UROCE_SHIM int uroce_preload_shelter(int fd, bool may_move);
/* Ends that. False if a raw system call has closed it meanwhile: the number is no longer ours. */
UROCE_SHIM bool uroce_preload_unshelter(int fd);

/* Leaves the kernel's actions for SIGSEGV and SIGBUS as they are, and has the application's
 * sigaction and signal read and write these two instead. Nulls end that. */
UROCE_SHIM void uroce_preload_divert_faults(struct sigaction* segv, struct sigaction* bus);

#ifdef __cplusplus
}
#endif
