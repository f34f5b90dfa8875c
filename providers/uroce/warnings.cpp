#include "providers/uroce/warnings.h"

#include <unistd.h>

#include <string>

#include "providers/uroce/driver.h"

namespace uroce::provider {
namespace {

template <typename T>
void list_survivors(Context& context, const Pool<T>& pool, std::string& list) {
  uint32_t count = 0;
  pool.for_each(context.handle(), [&](const T&) { ++count; });
  if (count == 0) return;
  list += fmt::format("{}{} {}{}", list.empty() ? "" : ", ", count, T::kNoun, count > 1 ? "s" : "");
}

}  // namespace

void say_warning(fmt::string_view format, fmt::format_args args) noexcept {
  const Uncancellable uncancellable;
  try {
    say_once("warning: " + fmt::vformat(format, args));
  } catch (const std::exception&) {
    say({format.data(), format.size()});
  }
}

void add_demand(Cq& cq, uint32_t depth) noexcept {
  const bool fitted = cq.demand <= cq.requested;
  cq.demand += depth;
  if (explaining() && fitted && cq.demand > cq.requested) {
    warn(
        "a CQ of {} entries serves queues that hold {} requests. It overruns if they all "
        "complete, as they do when a QP fails",
        cq.requested, cq.demand);
  }
}

void warn_of_misplaced_iova(const device::Region& region) {
  if ((region.iova - reinterpret_cast<uintptr_t>(region.memory)) % getpagesize() != 0) {
    warn("an MR's iova and address have different offsets within a page. Linux refuses that");
  }
}

void warn_of_leaks(Context& context, const char* when) {
  std::string list;
  context.driver.for_each_pool([&](const auto& pool) { list_survivors(context, pool, list); });
  if (!list.empty()) warn("{} with these not destroyed: {}", when, list);
}

}  // namespace uroce::provider
