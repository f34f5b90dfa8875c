/* Defining a libc function in front of the real one. */
#pragma once

#include <dlfcn.h>

/* Begins the definition of `name`. It has another name in C, so that neither libc's prototypes nor
 * its large-file renaming get in the way. */
#define OVERRIDE(type, name, parameters)                                             \
  __attribute__((visibility("default"))) type shim_##name parameters __asm__(#name); \
  type shim_##name parameters

/* The same, where NEXT(name) is needed. The look-up is done at load, because dlsym may not be
 * called from a signal handler, unless another library's constructor calls us sooner. */
#define INTERPOSE(type, name, parameters)                                       \
  typedef type name##_fn parameters;                                            \
  static name##_fn* next_##name;                                                \
  __attribute__((cold, noinline)) static name##_fn* find_##name(void) {         \
    name##_fn* found = (name##_fn*)dlsym(RTLD_NEXT, #name);                     \
    __atomic_store_n(&next_##name, found, __ATOMIC_RELAXED);                    \
    return found;                                                               \
  }                                                                             \
  __attribute__((constructor)) static void load_##name(void) { find_##name(); } \
  OVERRIDE(type, name, parameters)

#define NEXT(name) (__atomic_load_n(&next_##name, __ATOMIC_RELAXED) ?: find_##name())
