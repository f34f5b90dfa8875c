/* The calls that reach a device node once it is open. */
#include <errno.h>
#include <linux/close_range.h>
#include <linux/netlink.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/preload/claims.h"
#include "host/preload/next.h"
#include "host/preload/shelter.h"

static ssize_t write_claimed(int fd, const void* bytes, size_t size);

INTERPOSE(ssize_t, write, (int fd, const void* bytes, size_t size)) {
  if (__builtin_expect(find_claim(fd) != NULL, 0)) return write_claimed(fd, bytes, size);
  return NEXT(write)(fd, bytes, size);
}

__attribute__((noinline)) static ssize_t write_claimed(int fd, const void* bytes, size_t size) {
  struct claim claim;
  if (check_claim(fd, &claim) && claim.ops->write != NULL) {
    return claim.ops->write(claim.cookie, fd, bytes, size);
  }
  return NEXT(write)(fd, bytes, size);
}

INTERPOSE(ssize_t, read, (int fd, void* bytes, size_t size)) {
  if (__builtin_expect(find_claim(fd) != NULL, 0) && !announce_wait(fd, NULL)) return -1;
  return NEXT(read)(fd, bytes, size);
}

INTERPOSE(int, ioctl, (int fd, unsigned long request, ...)) {
  va_list rest;
  va_start(rest, request);
  void* argument = va_arg(rest, void*);
  va_end(rest);

  struct claim claim;
  /* An emulator answers ENOSYS, and libibverbs would not fall back to sysfs. */
  if (request == RDMA_VERBS_IOCTL && check_claim(fd, &claim)) {
    const int error = claim.ops->ioctl != NULL ? claim.ops->ioctl(claim.cookie, argument) : ENOTTY;
    if (error != 0) errno = error;
    return error != 0 ? -1 : 0;
  }
  return NEXT(ioctl)(fd, request, argument);
}

INTERPOSE(int, close, (int fd)) {
  if (is_sheltered(fd)) return 0;
  end_claim(fd);
  return NEXT(close)(fd);
}

INTERPOSE(int, close_range, (unsigned first, unsigned last, int flags)) {
  if ((flags & ~CLOSE_RANGE_UNSHARE) != 0 || first > last) {
    return NEXT(close_range)(first, last, flags);
  }
  if (flags == 0) end_claims(first, last);
  for (int kept; (kept = next_sheltered(first, last)) >= 0; first = kept + 1) {
    if ((unsigned)kept > first && NEXT(close_range)(first, kept - 1, flags) != 0) return -1;
  }
  return first <= last ? NEXT(close_range)(first, last, flags) : 0;
}

INTERPOSE(void, closefrom, (int lowest)) {
  int first = lowest < 0 ? 0 : lowest;
  end_claims(first, ~0U);
  /* Not close_range, which the kernel may lack: closefrom cannot fail. */
  for (int kept; (kept = next_sheltered(first, ~0U)) >= 0; ++first) {
    for (; first < kept; ++first) NEXT(close)(first);
  }
  NEXT(closefrom)(first);
}

static int replaced(int from, int result) {
  if (result != from) end_claim(result);
  return result;
}

/* As the kernel answers for a number that an unfinished open has reserved. */
static int busy(void) {
  errno = EBUSY;
  return -1;
}

INTERPOSE(int, dup2, (int from, int to)) {
  return is_sheltered(to) ? busy() : replaced(from, NEXT(dup2)(from, to));
}

INTERPOSE(int, dup3, (int from, int to, int flags)) {
  return is_sheltered(to) ? busy() : replaced(from, NEXT(dup3)(from, to, flags));
}

/* Where RDMA netlink answers, the libraries never look at sysfs. */
INTERPOSE(int, socket, (int family, int type, int protocol)) {
  if (family != AF_NETLINK || protocol != NETLINK_RDMA) return NEXT(socket)(family, type, protocol);
  errno = EPROTONOSUPPORT;
  return -1;
}

/* AddressSanitizer refuses to start behind any preloaded library unless it is told this. */
OVERRIDE(const char*, __asan_default_options, (void)) { return "verify_asan_link_order=0"; }
