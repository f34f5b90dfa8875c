#include "tests/verbs/support/check.h"

#include <poll.h>

#include <cerrno>
#include <cstring>
#include <ctime>
#include <stdexcept>

namespace verbs_test {

void give_up(const std::string& reason, Where where) {
  throw std::runtime_error(where.file + (":" + std::to_string(where.line)) + ": " + reason);
}

void ok(int result, Where where) {
  if (result != 0) give_up(std::strerror(result > 0 ? result : errno), where);
}

void made(const void* object, Where where) {
  if (object == nullptr) give_up(std::strerror(errno), where);
}

int error_of(const void* object) { return object == nullptr ? errno : 0; }

bool is_readable(int fd) {
  pollfd readable{fd, POLLIN};
  return poll(&readable, 1, 0) > 0;
}

uint64_t now_ns() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * uint64_t{1'000'000'000} + now.tv_nsec;
}

}  // namespace verbs_test
