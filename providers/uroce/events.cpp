#include "providers/uroce/events.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <rdma/ib_user_verbs.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "providers/uroce/verb.h"

namespace uroce::provider {
namespace {

static_assert(sizeof(ib_uverbs_comp_event_desc) == EventQueue::kCompletionWords * 8);
static_assert(sizeof(ib_uverbs_async_event_desc) == EventQueue::kAsyncWords * 8);

constexpr size_t kMaxBacklogWords = 1U << 18;
// A stream socket takes this much whole or not at all, so no record is ever split.
constexpr size_t kChunkWords = 256;

// Not through libc, whose wrappers are cancellation points: the callers hold locks.
long transfer(long call, int socket, uint64_t* words, size_t count) {
  const int saved = errno;
  const long bytes =
      syscall(call, socket, words, count * sizeof *words, MSG_DONTWAIT | MSG_NOSIGNAL, nullptr, 0);
  errno = saved;
  return bytes / static_cast<long>(sizeof *words);
}

uint32_t shortfall(uint32_t posted, const uint32_t* acknowledged) {
  return acknowledged != nullptr ? std::max(static_cast<int32_t>(posted - *acknowledged), 0) : 0;
}

}  // namespace

uroce_claim_fn* find_claim() {
  static auto* const claim = [] {
    void* symbol = dlsym(RTLD_DEFAULT, UROCE_CLAIM);
    dlerror();  // NOLINT(concurrency-mt-unsafe): it is per thread, and the application's to read
    return reinterpret_cast<uroce_claim_fn*>(symbol);
  }();
  return claim;
}

// The reader is claimed so as to hear when it is closed: its number may then be reused.
const uroce_fd_ops EventQueue::kAsyncOps{
    .write = [](void*, int, const void*, size_t) -> ssize_t {
      errno = EBADF;
      return -1;
    },
    .closed = [](void* queue, int) { static_cast<EventQueue*>(queue)->on_closed(); },
};
const uroce_fd_ops EventQueue::kChannelOps{
    kAsyncOps.write, kAsyncOps.closed, [](void* queue, int fd, uroce_wait* among_others) {
      return static_cast<EventQueue*>(queue)->wait.before_wait(fd, among_others);
    }};

EventQueue::EventQueue(size_t words) : words_(words) {
  int ends[2];
  checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "create an event queue");
  Fd reader = Fd::for_program(ends[0]);
  writer_.reset(ends[1]);
  errno = find_claim()(reader.get(), words == kAsyncWords ? &kAsyncOps : &kChannelOps, this);
  if (errno != 0) fail_errno("watch an event queue");
  reader_ = reader.release();
}

EventQueue::~EventQueue() { release_reader(); }

int EventQueue::release_reader() noexcept {
  find_claim()(reader_, nullptr, nullptr);
  return reader_.exchange(-1);
}

void EventQueue::on_closed() noexcept {
  const std::lock_guard lock(mutex_);
  reader_ = -1;
  writer_.reset();
}

bool EventQueue::post(uint64_t element, ibv_event_type type) noexcept {
  const ib_uverbs_async_event_desc event{.element = element, .event_type = type};
  std::array<uint64_t, kAsyncWords> record{};
  std::memcpy(record.data(), &event, sizeof event);

  const std::lock_guard lock(mutex_);
  if (!writer_ || backlog_.size() >= kMaxBacklogWords) return false;
  try {
    backlog_.insert(backlog_.end(), record.begin(), record.begin() + words_);
  } catch (const std::bad_alloc&) {
    return false;
  }
  flush();
  wait.on_posted();
  return true;
}

void EventQueue::refill() noexcept {
  wait.on_removed(1);
  const std::lock_guard lock(mutex_);
  flush();
}

void EventQueue::flush() noexcept {
  size_t sent = 0;
  while (sent < backlog_.size()) {
    const long words = transfer(SYS_sendto, writer_.get(), &backlog_[sent],
                                std::min(kChunkWords, backlog_.size() - sent));
    if (words <= 0) break;
    sent += words;
  }
  backlog_.erase(backlog_.begin(), backlog_.begin() + static_cast<ptrdiff_t>(sent));
}

uint32_t EventQueue::purge(uint64_t element) {
  const std::lock_guard lock(mutex_);
  std::vector<uint64_t> unread;
  std::array<uint64_t, kChunkWords> chunk{};
  for (long words = 0; (words = transfer(SYS_recvfrom, reader_, chunk.data(), kChunkWords)) > 0;) {
    unread.insert(unread.end(), chunk.begin(), chunk.begin() + words);
  }
  unread.insert(unread.end(), backlog_.begin(), backlog_.end());
  backlog_.clear();
  for (size_t at = 0; at + words_ <= unread.size(); at += words_) {
    if (unread[at] != element) backlog_.insert(backlog_.end(), &unread[at], &unread[at] + words_);
  }
  const size_t purged = (unread.size() - backlog_.size()) / words_;
  flush();
  wait.on_removed(static_cast<uint32_t>(purged));
  return static_cast<uint32_t>(purged);
}

void EventQueue::abandon() noexcept {
  writer_.reset();
  const int reader = release_reader();
  if (reader < 0) return;
  const Fd nothing(open("/dev/null", O_WRONLY | O_CLOEXEC));
  if (nothing) dup3(nothing.get(), reader, O_CLOEXEC);
}

void EventSource::connect(const void* handle, const Acks& acks, EventQueue& async,
                          std::shared_ptr<EventQueue> channel) {
  element_ = reinterpret_cast<uintptr_t>(handle);
  acks_ = acks;
  async_ = &async;
  channel_ = std::move(channel);
}

void EventSource::on_async_event(ibv_event_type type) noexcept {
  if (async_->post(element_, type)) ++async_posted_;
}

void EventSource::on_completion() noexcept {
  if (channel_ != nullptr && channel_->post(element_)) ++completions_posted_;
}

uint32_t EventSource::unacknowledged() const {
  return shortfall(async_posted_, acks_.async) + shortfall(completions_posted_, acks_.completions);
}

void EventSource::purge() {
  // A closed queue's events can be neither read nor counted, so none is waited for.
  const auto take_back = [this](EventQueue* queue, std::atomic<uint32_t>& posted,
                                const uint32_t* acknowledged) {
    if (posted == 0) return;
    pthread_mutex_lock(acks_.mutex);
    const uint32_t owed = shortfall(posted, acknowledged);
    pthread_mutex_unlock(acks_.mutex);
    if (owed > 0) posted -= queue->reader() >= 0 ? queue->purge(element_) : owed;
  };
  take_back(async_, async_posted_, acks_.async);
  take_back(channel_.get(), completions_posted_, acks_.completions);
}

void EventSource::await_acks(const char* noun) {
  pthread_mutex_lock(acks_.mutex);
  const uint32_t owed = unacknowledged();
  pthread_mutex_unlock(acks_.mutex);
  if (owed == 0) return;
  if (explaining()) {
    say(fmt::format("destroying a {} waits until {} of its events are acknowledged", noun, owed));
  }
  // The thread that holds an event may call other verbs before it acknowledges it.
  ControlLock::unlock();
  pthread_mutex_lock(acks_.mutex);
  while (unacknowledged() > 0) pthread_cond_wait(acks_.changed, acks_.mutex);
  pthread_mutex_unlock(acks_.mutex);
  ControlLock::lock();
}

}  // namespace uroce::provider
