// Fetches the QPs that the application will post to next.
//
// With thousands of QPs, each post would wait for one cache miss after another. But programs tend
// to go round their QPs in the same order, so this keeps a log of posts, and looks at what followed
// a QP the last time. It only ever prefetches, so stale entries and races between threads are
// harmless.
#pragma once

#include <array>
#include <atomic>
#include <bit>

#include "common/prefetch.h"
#include "device/limits.h"
#include "device/nic.h"

namespace uroce::provider {

class Forecast {
 public:
  // What a post to one QP touches.
  struct Lines {
    const void* handle;
    const void* wqe;
    const void* wr_id;
    const device::Qp* device;
  };

  // `place` is the QP's own, and is never 0. `lines` are those of its next post. `fetch` is given
  // the lines of a post that is to come soon, if there is a pattern.
  template <typename Fetch>
  void note(uint32_t& place, const Lines& lines, Fetch fetch) {
    const uint32_t last = load(last_);
    if (place != last) {
      if (place == load(last_before_) + kStep) fetch(at(place + kAhead * kStep).get());
      store(last_before_, place);
      store(last_, place = last + kStep);
    }
    at(place).set(lines);
  }

  static constexpr uint32_t kNew = 1;  // a first value for `place`

 private:
  static constexpr uint32_t kStep = 2;  // so that places stay odd
  static constexpr uint32_t kAhead = 6;

  template <typename T>
  static T load(const std::atomic<T>& from) {
    return from.load(std::memory_order_relaxed);
  }
  template <typename T>
  static void store(std::atomic<T>& to, T value) {
    to.store(value, std::memory_order_relaxed);
  }

  class Entry {
   public:
    Lines get() const { return {load(handle_), load(wqe_), load(wr_id_), load(device_)}; }
    void set(const Lines& lines) {
      store(handle_, lines.handle);
      store(wqe_, lines.wqe);
      store(wr_id_, lines.wr_id);
      store(device_, lines.device);
    }

   private:
    std::atomic<const void*> handle_, wqe_, wr_id_;
    std::atomic<const device::Qp*> device_;
  };
  Entry& at(uint32_t place) { return log_[place / kStep % log_.size()]; }

  std::atomic<uint32_t> last_{kNew + kStep};  // the place of the latest post
  std::atomic<uint32_t> last_before_{0};      // where that QP was in the log until then
  std::array<Entry, std::bit_ceil(device::kMaxQp)> log_{};
};

}  // namespace uroce::provider
