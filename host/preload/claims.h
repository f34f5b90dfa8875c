/* The descriptors that stand for device nodes. No function here takes a lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "host/preload/hooks.h"

struct file_id {
  uint64_t device;
  uint64_t inode;
};

struct claim {
  const struct uroce_fd_ops* ops; /* null if the descriptor is not ours */
  void* cookie;
  pid_t maker;
  unsigned readers; /* threads in ops->before_wait */
  struct file_id file;
  int channel; /* for wait_calls.c, if the descriptor is an epoll set */
  /* For shelter.c, and independent of the above. */
  pid_t shelterer;
  struct file_id sheltered_file;
};

enum { kClaimsPerPage = 1024, kClaimPages = 1024 };
extern __attribute__((visibility("hidden"))) struct claim* claim_pages[kClaimPages];

/* All that a descriptor which is not ours ever costs. */
static inline struct claim* find_entry(int fd) {
  const unsigned number = (unsigned)fd;
  if (number >= kClaimPages * kClaimsPerPage) return NULL;
  struct claim* page = __atomic_load_n(&claim_pages[number / kClaimsPerPage], __ATOMIC_ACQUIRE);
  return page != NULL ? &page[number % kClaimsPerPage] : NULL;
}

static inline struct claim* find_claim(int fd) {
  struct claim* claim = find_entry(fd);
  return claim != NULL && __atomic_load_n(&claim->ops, __ATOMIC_ACQUIRE) != NULL ? claim : NULL;
}

/* Null, with errno set, if the table has no room for `fd`. */
struct claim* make_entry(int fd);

bool identify(int fd, struct file_id* file);
bool still_names(int fd, const struct file_id* file);

/* Copies the claim on `fd`. False if there is none, or the number now names another file. */
bool check_claim(int fd, struct claim* copy);
/* False, with errno set, if the call must end. */
bool announce_wait(int fd, struct uroce_wait* among_others);
/* Whether any claim has had a before_wait. */
bool has_had_channel(void);
void end_claim(int fd);
void end_claims(unsigned first, unsigned last);

__attribute__((visibility("default"))) uroce_claim_fn uroce_preload_claim;
