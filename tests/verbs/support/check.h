// Checks that end a case by throwing, and that name their caller's line.
#pragma once

#include <cstdint>
#include <string>

namespace verbs_test {

struct Where {
  explicit Where(const char* in = __builtin_FILE(), int at = __builtin_LINE())
      : file(in), line(at) {}
  const char* file;
  int line;
};

[[noreturn]] void give_up(const std::string& reason, Where where = Where());

// For calls that return 0 or an error.
void ok(int result, Where where = Where());

// For calls that return an object, or null with errno.
void made(const void* object, Where where = Where());

// The errno of a call that returns null when it fails, or 0.
int error_of(const void* object);

bool is_readable(int fd);
uint64_t now_ns();

}  // namespace verbs_test
