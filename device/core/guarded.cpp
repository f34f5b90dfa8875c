#include "device/core/guarded.h"

#include <algorithm>
#include <atomic>
#include <csetjmp>
#include <csignal>
#include <cstring>
#include <mutex>

#include "common/shim.h"

namespace uroce::device {

#ifdef UROCE_FAULT_TABLE
// The linker defines them. They are weak, as a program may have no entry.
[[gnu::weak,
  gnu::visibility("hidden")]] extern const FaultEntry kFirstFault[] asm("__start_uroce_faults");
[[gnu::weak,
  gnu::visibility("hidden")]] extern const FaultEntry kFaultsEnd[] asm("__stop_uroce_faults");
#endif

namespace {

// Initial-exec, because a signal handler must not make the loader allocate.
[[gnu::tls_model("initial-exec")]] thread_local sigjmp_buf* escape = nullptr;

// The application's own actions. The shim keeps them up to date.
struct sigaction previous_segv;
struct sigaction previous_bus;

void divert(struct sigaction* segv, struct sigaction* bus) {
  if (uroce_preload_divert_faults != nullptr) uroce_preload_divert_faults(segv, bus);
}

void pass_on(int signal, siginfo_t* info, void* context) {
  struct sigaction& kept = signal == SIGSEGV ? previous_segv : previous_bus;
  const struct sigaction previous = kept;
  const bool was_sent = info->si_code <= 0;
  if (previous.sa_handler == SIG_IGN && was_sent) return;
  if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
    // The instruction faults again on return, so the core dump shows the real place.
    divert(nullptr, nullptr);
    std::signal(signal, SIG_DFL);
    if (was_sent) raise(signal);
    return;
  }
  sigset_t blocked = previous.sa_mask;
  if ((previous.sa_flags & SA_NODEFER) == 0) sigaddset(&blocked, signal);
  pthread_sigmask(SIG_BLOCK, &blocked, nullptr);
  if ((previous.sa_flags & SA_RESETHAND) != 0) kept.sa_handler = SIG_DFL;
  if ((previous.sa_flags & SA_SIGINFO) != 0) return previous.sa_sigaction(signal, info, context);
  previous.sa_handler(signal);
}

#ifdef UROCE_FAULT_TABLE
bool land(void* context) {
  const auto address = [](const int32_t& field) {
    return reinterpret_cast<greg_t>(&field) + field;
  };
  greg_t& place = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_RIP];
  for (const FaultEntry* entry = kFirstFault; entry != kFaultsEnd; ++entry) {
    if (place < address(entry->start) || place >= address(entry->end)) continue;
    place = address(entry->landing);
    return true;
  }
  return false;
}
#endif

void on_fault(int signal, siginfo_t* info, void* context) {
#ifdef UROCE_FAULT_TABLE
  if (info->si_code > 0 && land(context)) return;
#endif
  if (escape != nullptr && info->si_code > 0) siglongjmp(*escape, 1);
  pass_on(signal, info, context);
}

// Above 2 KiB glibc uses a string instruction, which is slow on AMD processors unless the
// two addresses are aligned alike.
void copy_in_pieces(std::byte* to, const std::byte* from, size_t length) {
  const bool are_alike =
      (reinterpret_cast<uintptr_t>(to) ^ reinterpret_cast<uintptr_t>(from)) % 32 == 0;
  size_t piece = are_alike ? length : 2048;
  asm("" : "+r"(piece));  // or the compiler, knowing a bound, would use that instruction itself
  for (size_t at = 0; at < length; at += piece)
    std::memcpy(to + at, from + at, std::min(piece, length - at));
}

// By value, `access` would be copied with a wide load, which waits for every earlier store.
template <typename Access>
bool guarded(const Access& access) {
  sigjmp_buf here;
  if (sigsetjmp(here, 0) != 0) {
    escape = nullptr;
    return false;
  }
  escape = &here;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  access();
  std::atomic_signal_fence(std::memory_order_seq_cst);
  escape = nullptr;
  return true;
}

}  // namespace

void install_fault_guard() {
  static std::once_flag once;
  std::call_once(once, [] {
    struct sigaction action {};
    action.sa_sigaction = on_fault;
    // No deferral, so that jumping out leaves the signal mask as it was.
    action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &previous_segv);
    sigaction(SIGBUS, &action, &previous_bus);
    divert(&previous_segv, &previous_bus);
  });
}

bool guarded_copy_any(void* to, const void* from, size_t length) noexcept {
#ifdef UROCE_FAULT_TABLE
  constexpr size_t kShortCopy = 256;
  if (length <= kShortCopy) {
    // A word that straddles two cache lines might show its last byte first.
    const size_t body = length - 1;
    const bool has_body = body >= 16  ? guarded_moves<16>(to, from, body)
                          : body >= 4 ? guarded_moves<4>(to, from, body)
                                      : body == 0 || guarded_moves<1>(to, from, body);
    return has_body && guarded_move<1>(to, from, body);
  }
#endif
  return guarded([=] {
    const size_t last = length - 1;
    copy_in_pieces(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), last);
    __atomic_store_n(static_cast<uint8_t*>(to) + last, static_cast<const uint8_t*>(from)[last],
                     __ATOMIC_RELEASE);
  });
}

bool guarded_fetch_add(void* word, uint64_t addend, uint64_t& original) noexcept {
  return guarded([&] {
    original = __atomic_fetch_add(static_cast<uint64_t*>(word), addend, __ATOMIC_SEQ_CST);
  });
}

bool guarded_compare_swap(void* word, uint64_t compare, uint64_t swap,
                          uint64_t& original) noexcept {
  original = compare;
  return guarded([&] {
    __atomic_compare_exchange_n(static_cast<uint64_t*>(word), &original, swap, false,
                                __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
  });
}

bool guarded_store(void* word, uint64_t value) noexcept {
  return guarded([=] { __atomic_store_n(static_cast<uint64_t*>(word), value, __ATOMIC_RELEASE); });
}

}  // namespace uroce::device
