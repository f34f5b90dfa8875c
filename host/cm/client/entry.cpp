// What the preloaded shim calls in place of the kernel's /dev/infiniband/rdma_cm.
#include <fcntl.h>
#include <pthread.h>

#include <atomic>
#include <cerrno>

#include "common/error.h"
#include "common/uncancellable.h"
#include "host/cm/client/session.h"
#include "host/preload/hooks.h"

namespace uroce::cm {
namespace {

std::atomic<Session*> current_session;
pthread_mutex_t session_mutex = PTHREAD_MUTEX_INITIALIZER;

// Runs `action`, which returns 0 or an errno, where no cancellation can strike and no exception
// escape.
template <typename Action>
int shielded(bool explain, Action action) noexcept {
  const Uncancellable uncancellable;
  try {
    return action();
  } catch (const SetupError& error) {
    say_once(error.what());
    return error.code();
  } catch (const Error& error) {
    if (explain) say(std::string("rdma_cm: ") + error.what());
    return error.code();
  } catch (const std::exception&) {
    return ENOMEM;
  }
}

int failure(int error) {
  errno = error;
  return -1;
}

// The kernel keeps a channel that is closed during a read, so that read goes on waiting.
ssize_t wait_in_vain() {
  Fd never_lit;
  const int error = shielded(false, [&] {
    never_lit = make_beacon(true);
    return 0;
  });
  if (error != 0) return failure(EBADF);
  await_beacon(never_lit.get());
  return -1;
}

ssize_t write_command(void* cookie, int channel, const void* bytes, size_t size) {
  auto* session = static_cast<Session*>(cookie);
  // The kernel, too, refuses a channel that came through a fork.
  if (session != current_session.load()) return failure(EACCES);
  const int saved_errno = errno;
  const std::span command(static_cast<const std::byte*>(bytes), size);
  bool waits = false;
  for (bool was_woken = false;; was_woken = true) {
    bool is_done = false;
    const int error = shielded(session->explains(), [&] {
      if (!was_woken)
        waits = Client::code_of(command) == UCMA_CMD_GET_EVENT && is_blocking(channel);
      is_done = session->execute(channel, command, was_woken);
      return 0;
    });
    if (error != 0) return error == EBADF && waits ? wait_in_vain() : failure(error);
    if (is_done) break;
    if (!await_beacon(channel)) return errno == EBADF && waits ? wait_in_vain() : -1;
  }
  errno = saved_errno;
  return static_cast<ssize_t>(size);
}

void close_channel(void* cookie, int channel) {
  shielded(false, [&] {
    static_cast<Session*>(cookie)->close_channel(channel);
    return 0;
  });
}

constexpr uroce_fd_ops kChannelOps{.write = write_command, .closed = close_channel};

void forget_parent() {
  session_mutex = PTHREAD_MUTEX_INITIALIZER;
  if (Session* session = current_session.exchange(nullptr)) session->abandon();
}

[[gnu::constructor]] void watch_for_forks() { pthread_atfork(nullptr, nullptr, forget_parent); }

Session& session_of_process() {
  pthread_mutex_lock(&session_mutex);
  const std::unique_ptr<pthread_mutex_t, int (*)(pthread_mutex_t*)> unlock(&session_mutex,
                                                                           pthread_mutex_unlock);
  if (current_session == nullptr) current_session = new Session(host::Settings::from_environment());
  return *current_session;
}

}  // namespace
}  // namespace uroce::cm

extern "C" [[gnu::visibility("default")]] int uroce_cm_open(int flags, uroce_claim_fn* claim) {
  using namespace uroce;
  Fd channel;
  const int error = cm::shielded(true, [&] {
    cm::Session& session = cm::session_of_process();
    Fd beacon = cm::make_beacon((flags & O_NONBLOCK) == 0);
    if (const int refusal = claim(beacon.get(), &cm::kChannelOps, &session)) return refusal;
    session.add_channel(beacon.get());
    channel = std::move(beacon);
    return 0;
  });
  return error == 0 ? channel.release() : cm::failure(error);
}
