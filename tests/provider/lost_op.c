/* Preloaded, it makes libibverbs look like a release that has dropped its first op. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <string.h>

__attribute__((visibility("default"))) void verbs_set_ops(void* context, void* const* ops) {
  void* changed[256] = {NULL}; /* as long as the plugin's table */
  memcpy(changed + 1, ops + 1, sizeof changed - sizeof *changed);
  void (*real)(void*, void**) = (void (*)(void*, void**))dlsym(RTLD_NEXT, "verbs_set_ops");
  real(context, changed);
}
