/* The paths that the shim stands in for. */
#pragma once

#include <stdbool.h>

struct path_buffer {
  char text[512];
};

/* `path` itself, or its place in the broker's view if the kernel's RDMA stack would own it. */
const char* redirect(const char* path, struct path_buffer* buffer);

bool is_cm_node(const char* path);
/* Returns as open does. */
int open_cm_node(int flags);
