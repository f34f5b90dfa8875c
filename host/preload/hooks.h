/* What the preloaded shim offers to the provider and to the connection manager's library. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ib_uverbs_ioctl_hdr;

/* A poll or an epoll_wait that has found nothing yet. */
struct uroce_wait {
  /* Looks again, without blocking. It is not to be called once it has returned true. */
  bool (*is_over)(struct uroce_wait* wait);
};

/* Each runs on the caller's thread with no lock held. */
struct uroce_fd_ops {
  /* May be null. Returns as the system call would. */
  ssize_t (*write)(void* cookie, int fd, const void* bytes, size_t size);
  /* May be null. The claim has ended because the application is closing the descriptor, or has
   * closed it behind libc's back. Must not use or close `fd`. Called only in the process that made
   * the claim, not in the child of a fork. */
  void (*closed)(void* cookie, int fd);
  /* May be null. Comes before a read, or before `fd` is waited for `among_others`, and must soon
   * return: the claim cannot end meanwhile. `fd` may have been closed behind libc's back. False if
   * a signal has interrupted the call. */
  bool (*before_wait)(void* cookie, int fd, struct uroce_wait* among_others);
  /* For RDMA_VERBS_IOCTL. Returns 0 or an errno. If it is null, that is ENOTTY. */
  int (*ioctl)(void* cookie, struct ib_uverbs_ioctl_hdr* command);
};

/* Sends calls on `fd` to `ops`, and makes fstat show a character device. Null `ops` ends the claim,
 * and calls `closed` only if `fd` turns out to be closed already. `ops` must stay mapped: link with
 * -z nodelete. Returns 0 or an errno. Find it with dlsym(RTLD_DEFAULT, UROCE_CLAIM). */
typedef int uroce_claim_fn(int fd, const struct uroce_fd_ops* ops, void* cookie);
#define UROCE_CLAIM "uroce_preload_claim"

/* The shim loads these libraries from its own directory on first use, and never unloads them. */

/* Answers open("/dev/infiniband/rdma_cm", flags): returns a descriptor that it has claimed, or -1
 * with errno set. */
typedef int uroce_cm_open_fn(int flags, uroce_claim_fn* claim);
#define UROCE_CM_LIBRARY "liburoce-cm.so"
#define UROCE_CM_OPEN "uroce_cm_open"

/* Writes the path of the directory that stands in for the root. Returns 0 or an errno. */
typedef int uroce_view_root_fn(char* path, size_t size);
#define UROCE_VIEW_LIBRARY "liburoce-view.so"
#define UROCE_VIEW_ROOT "uroce_view_root"

#ifdef __cplusplus
}
#endif
