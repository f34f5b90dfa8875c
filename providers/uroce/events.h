// Completion and async events. libibverbs reads them straight from a descriptor, as it would the
// kernel's, so each queue is a socket pair.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "common/fd.h"
#include "device/commands.h"
#include "host/preload/hooks.h"
#include "providers/uroce/event_wait.h"

namespace uroce::provider {

// The shim's uroce_claim_fn, or null in a process that runs without the shim.
uroce_claim_fn* find_claim();

class EventQueue {
 public:
  // A record is `words` 64-bit words, of which the first names the object.
  static constexpr size_t kCompletionWords = 1;
  static constexpr size_t kAsyncWords = 2;

  explicit EventQueue(size_t words);
  EventQueue(const EventQueue&) = delete;
  EventQueue& operator=(const EventQueue&) = delete;
  ~EventQueue();

  // libibverbs closes this descriptor. It is -1 from then on.
  int reader() const { return reader_; }
  // Stops watching it. Returns -1 if it turns out to be closed.
  int release_reader() noexcept;

  // False if the event was dropped, because nobody can read it or too many are unread.
  bool post(uint64_t element, ibv_event_type type = {}) noexcept;
  // Tops the socket up after a read.
  void refill() noexcept;
  // Takes back the unread events of an object, and counts them.
  uint32_t purge(uint64_t element);
  // In the child of a fork: reads fail from now on, and cannot take the parent's events.
  void abandon() noexcept;

  EventWait wait;

 private:
  static const uroce_fd_ops kAsyncOps;
  static const uroce_fd_ops kChannelOps;

  void on_closed() noexcept;
  void flush() noexcept;

  const size_t words_;
  std::atomic<int> reader_{-1};
  Fd writer_;
  std::mutex mutex_;
  std::vector<uint64_t> backlog_;  // records that the socket has no room for
};

// The events of one CQ, QP or SRQ.
class EventSource final : public device::Observer {
 public:
  // Where the library counts acknowledgements. Only a CQ has `completions`.
  struct Acks {
    pthread_mutex_t* mutex;
    pthread_cond_t* changed;
    const uint32_t* async;
    const uint32_t* completions;
  };

  void connect(const void* handle, const Acks& acks, EventQueue& async,
               std::shared_ptr<EventQueue> channel = nullptr);
  EventQueue* channel() const { return channel_.get(); }

  // Both are for after the device has let go of the object. The wait drops the control lock.
  void purge();
  void await_acks(const char* noun);

 private:
  void on_async_event(ibv_event_type type) noexcept override;
  void on_completion() noexcept override;
  uint32_t unacknowledged() const;

  uint64_t element_ = 0;
  Acks acks_{};
  EventQueue* async_ = nullptr;
  std::shared_ptr<EventQueue> channel_;
  std::atomic<uint32_t> async_posted_{0};
  std::atomic<uint32_t> completions_posted_{0};
};

}  // namespace uroce::provider
