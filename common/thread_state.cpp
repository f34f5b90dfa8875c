#include "common/thread_state.h"

#include <fcntl.h>

#include <cerrno>
#include <string_view>

#include "common/error.h"
#include "common/fd.h"
#include "common/uncancellable.h"

namespace uroce {

char thread_state(uint32_t thread) {
  const Uncancellable uncancellable;
  const Fd file(open(fmt::format("/proc/{0}/task/{0}/stat", thread).c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return errno == ENOENT || errno == ESRCH ? 'X' : 'R';
  char text[128];
  const ssize_t size = read(file.get(), text, sizeof text);
  const std::string_view line(text, std::max<ssize_t>(size, 0));
  const size_t name_end = line.rfind(')');
  return name_end != std::string_view::npos && name_end + 2 < line.size() ? line[name_end + 2]
                                                                          : 'X';
}

}  // namespace uroce
