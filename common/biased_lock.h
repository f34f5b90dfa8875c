// A lock that costs the thread which keeps taking it two plain stores.
//
// An atomic instruction waits for every earlier store, and on the data path those are stores to
// lines that another core is polling. So a thread that takes the lock many times in a row is given
// a bias, and enters with no atomic. Any other thread revokes the bias with membarrier(2).
#pragma once

#include <atomic>
#include <cstdint>

namespace uroce {

class BiasedLock {
 public:
  class Guard {
   public:
    explicit Guard(BiasedLock& lock) : lock_(lock), inside_(lock.enter()) {}
    // After try_enter().
    Guard(BiasedLock& lock, std::atomic<bool>& inside) : lock_(lock), inside_(&inside) {}
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard() { lock_.leave(inside_); }
    bool is_biased() const { return inside_ != nullptr; }

   private:
    BiasedLock& lock_;
    std::atomic<bool>* inside_;
  };

  // Whether the calling thread can enter without disturbing another.
  bool is_cheap() const {
    const Seat* seat = favoured_.load(std::memory_order_relaxed);
    return seat != nullptr ? seat->thread == self() : state_.load(std::memory_order_relaxed) == 0;
  }

  // A hint: whether some thread is inside just now.
  bool seems_held() const {
    const Seat* seat = favoured_.load(std::memory_order_relaxed);
    return state_.load(std::memory_order_relaxed) != 0 ||
           (seat != nullptr && seat->inside.load(std::memory_order_relaxed));
  }

  // Enters only if the calling thread has the bias. Returns a flag to clear on leaving, or null.
  std::atomic<bool>* try_enter() {
    Seat* seat = favoured_.load(std::memory_order_acquire);
    if (seat == nullptr || seat->thread != self()) [[unlikely]]
      return nullptr;
    seat->inside.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (favoured_.load(std::memory_order_acquire) == seat) [[likely]]
      return &seat->inside;
    seat->inside.store(false, std::memory_order_release);
    return nullptr;
  }

  // What a Guard does, for a holder that spans calls. leave() takes what enter() returned.
  std::atomic<bool>* enter() {
    std::atomic<bool>* inside = try_enter();
    if (inside == nullptr) [[unlikely]]
      lock();
    return inside;
  }

  void leave(std::atomic<bool>* inside) {
    if (inside != nullptr) [[likely]] {
      inside->store(false, std::memory_order_release);
    } else {
      unlock();
    }
  }

  // The plain mutex underneath, for callers that hold several locks at once.
  void lock();
  void unlock();

 private:
  // A seat stays with its thread, so a thread that stalls on its way in, and finds its bias gone,
  // cannot clear the flag of the next one.
  struct Seat {
    std::atomic<bool> inside{false};
    const void* thread = nullptr;
  };
  static constexpr int kSeats = 4;

  static const void* self() { return __builtin_thread_pointer(); }

  void revoke(Seat& seat);
  void favour_caller();

  std::atomic<Seat*> favoured_{nullptr};
  Seat seats_[kSeats];
  std::atomic<uint32_t> state_{0};  // a futex: free, held, or held with waiters
  uint16_t streak_ = 0;
  bool was_revoked_ = false;
  const void* last_ = nullptr;
};

inline void cpu_relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace uroce
