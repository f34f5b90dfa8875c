/* The descriptors that stand for device nodes. No function here takes a lock. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "host/preload/hooks.h"

struct claim {
  const struct uroce_fd_ops* ops; /* null if the descriptor is not ours */
  void* cookie;
  pid_t maker;
  uint64_t device;
  uint64_t inode;
};

enum { kClaimsPerPage = 1024, kClaimPages = 1024 };
extern __attribute__((visibility("hidden"))) struct claim* claim_pages[kClaimPages];

/* All that a descriptor which is not ours ever costs. */
static inline struct claim* find_claim(int fd) {
  const unsigned number = (unsigned)fd;
  if (number >= kClaimPages * kClaimsPerPage) return NULL;
  struct claim* page = __atomic_load_n(&claim_pages[number / kClaimsPerPage], __ATOMIC_ACQUIRE);
  if (__builtin_expect(page == NULL, 1)) return NULL;
  struct claim* claim = &page[number % kClaimsPerPage];
  return __atomic_load_n(&claim->ops, __ATOMIC_ACQUIRE) != NULL ? claim : NULL;
}

/* Copies the claim on `fd`. False if there is none, or the number now names another file. */
bool check_claim(int fd, struct claim* copy);
void end_claim(int fd);
void end_claims(unsigned first, unsigned last);

__attribute__((visibility("default"))) uroce_claim_fn uroce_preload_claim;
