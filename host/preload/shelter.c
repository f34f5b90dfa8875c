#include "host/preload/shelter.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/shim.h"
#include "host/preload/claims.h"

/* Above the numbers that programs and shells choose for themselves. */
enum { kFirstSheltered = 512 };

static int move_up(int fd) {
  struct rlimit64 limit;
  if (fd >= kFirstSheltered || getrlimit64(RLIMIT_NOFILE, &limit) != 0) return fd;
  const int first =
      limit.rlim_cur / 2 < kFirstSheltered ? (int)limit.rlim_cur / 2 : kFirstSheltered;
  const int moved = fd < first ? fcntl(fd, F_DUPFD_CLOEXEC, first) : -1;
  return moved < 0 ? fd : moved;
}

int uroce_preload_shelter(int fd, bool may_move) {
  const int saved = errno;
  if (may_move) fd = move_up(fd);
  struct claim* entry = make_entry(fd);
  if (entry != NULL && identify(fd, &entry->sheltered_file)) {
    __atomic_store_n(&entry->shelterer, getpid(), __ATOMIC_RELEASE);
  }
  errno = saved;
  return fd;
}

bool uroce_preload_unshelter(int fd) {
  struct claim* entry = find_entry(fd);
  if (entry == NULL) return true;
  return __atomic_exchange_n(&entry->shelterer, 0, __ATOMIC_ACQ_REL) != 0 &&
         still_names(fd, &entry->sheltered_file);
}

/* A child, even that of a vfork, has descriptors of its own and may do as it likes with them. */
bool is_sheltered(int fd) {
  const struct claim* entry = find_entry(fd);
  const pid_t shelterer = entry != NULL ? __atomic_load_n(&entry->shelterer, __ATOMIC_ACQUIRE) : 0;
  return shelterer != 0 && shelterer == getpid() && still_names(fd, &entry->sheltered_file);
}

int next_sheltered(unsigned first, unsigned last) {
  for (unsigned fd = first; fd <= last && fd < kClaimPages * kClaimsPerPage; ++fd) {
    if (find_entry((int)fd) == NULL) fd |= kClaimsPerPage - 1;
    if (is_sheltered((int)fd)) return (int)fd;
  }
  return -1;
}
