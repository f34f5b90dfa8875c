#include "device/shm/peer.h"

#include <poll.h>
#include <sys/uio.h>

#include <cerrno>
#include <string_view>

#include "common/biased_lock.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/thread_state.h"
#include "common/uncancellable.h"
#include "device/shm/restartable.h"

namespace uroce::device {
namespace {

constexpr uint64_t kWindowSize = 16 << 20;
constexpr size_t kMostWindows = 64;
// No copy of ours takes this long unless the system is broken.
constexpr Nanos kLongestCopy = 30 * kSecond;

const Hello& validated(const Hello& hello) {
  if (hello.lane.get() >= kMaxLanes || hello.connection.get() >= kMaxConnections) {
    fail(EPROTO, "a peer's greeting is malformed");
  }
  return hello;
}

// A fork leaves the cache behind, but the child has a new cookie.
uint32_t own_thread(uint64_t process) {
  [[gnu::tls_model("initial-exec")]] thread_local std::pair<uint64_t, uint32_t> cache;
  if (cache.first != process) cache = {process, gettid()};
  return cache.second;
}

}  // namespace

Peer::Peer(const Hello& hello, Fd directory, Fd waker, const DirectoryLayout& own)
    : file_(std::move(directory)),
      waker_(std::move(waker)),
      mapping_(Mapping::shared(file_.get(), sizeof(DirectoryLayout))),
      layout_(*mapping_.as<DirectoryLayout>()),
      lane_(layout_.lanes[validated(hello).lane.get()]),
      copy_(lane_.copies[hello.connection.get()]),
      bit_(uint64_t{1} << hello.connection.get() % 64),
      own_cookie_(own.cookie.get()),
      shares_pids_(own.pid_namespace.get() != 0 &&
                   own.pid_namespace.get() == layout_.pid_namespace.get()),
      can_map_(shares_pids_ && can_restart()) {
  mapping_.keep_from_children();
}

void Peer::ring() {
  if ((lane_.rung.set_bits(bit_) & bit_) == 0 && lane_.asleep.load(__ATOMIC_SEQ_CST) != 0) {
    wake(waker_.get());
  }
}

void Peer::abandon() noexcept {
  file_.reset();
  waker_.reset();
}

PeerQp Peer::look_up(Qpn number) const {
  const QpRecord& qp = lane_.qps[index_of(number)];
  const uint32_t state = qp.state.load();
  return {state != 0, state - 1, Qpn{qp.peer.get()}};
}

bool Peer::can_run() const {
  return shares_pids_ && std::string_view("RSD").find(thread_state(layout_.thread.load())) !=
                             std::string_view::npos;
}

// All that the responder would check. Windows are left to it.
std::optional<Peer::Target> Peer::check(const Packet& request) const {
  const uint32_t right =
      request.operation == Operation::kRead ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_REMOTE_WRITE;
  const QpRecord& qp = lane_.qps[index_of(request.destination)];
  const KeyRecord& key = layout_.keys[index_of(Key{request.key})];
  const uint32_t state = qp.state.load() - 1;
  if (layout_.thread.load() == 0 || state < IBV_QPS_RTR || state > IBV_QPS_SQD ||
      qp.peer.get() != raw(request.source) || (qp.rights.get() & right) == 0 ||
      qp.mtu.get() != request.mtu || !key.is(KeyKind::kRegion) ||
      !key.grants({Key{request.key}, qp.pd.get(), request.address, request.dma_length, right})) {
    return std::nullopt;
  }
  const uint64_t start = key.file_offset.get();
  return Target{key.locate(request.address),
                start != 0 ? start + (request.address - key.iova.get()) : 0};
}

bool Peer::may_copy() {
  if (!may_copy_) {
    Le64 cookie(0);
    const iovec local{&cookie, sizeof cookie};
    const iovec remote = remote_range(layout_.cookie_address.get(), sizeof cookie);
    may_copy_ =
        shares_pids_ &&
        process_vm_readv(static_cast<pid_t>(layout_.thread.load()), &local, 1, &remote, 1, 0) > 0 &&
        cookie.get() == layout_.cookie.get();
  }
  return *may_copy_;
}

// Null if the range crosses a window's edge, or cannot be mapped.
std::byte* Peer::map(uint64_t file_offset, uint32_t length) {
  const uint64_t start = file_offset & -kWindowSize;
  const uint64_t end = file_offset - start + length;
  if (end > kWindowSize) return nullptr;
  const auto found = windows_.find(start);
  const bool is_there = found != windows_.end() && found->second.size() >= end;
  const Mapping* window = is_there ? &found->second : add_window(start, end);
  return window != nullptr ? window->as() + (file_offset - start) : nullptr;
}

const Mapping* Peer::add_window(uint64_t start, uint64_t size) {
  if (windows_.size() >= kMostWindows) windows_.clear();
  try {
    Mapping window =
        Mapping::shared(file_.get(), (size + kMapAlignment - 1) & -kMapAlignment, start);
    window.keep_from_children();
    return &windows_.insert_or_assign(start, std::move(window)).first->second;
  } catch (const Error&) {
    return nullptr;
  }
}

uint32_t Peer::announce(std::span<const iovec> remote) {
  std::memcpy(static_cast<void*>(copy_.ranges), remote.data(), remote.size_bytes());
  copy_.thread.set(own_thread(own_cookie_));
  const uint32_t sequence = copy_.sequence.get() | 1;
  copy_.sequence.exchange(sequence);
  return sequence;
}

bool Peer::call_kernel(Direction direction, std::span<const iovec> local, size_t ranges) {
  const int saved = errno;
  const auto call = direction == kRead ? process_vm_readv : process_vm_writev;
  const auto thread = static_cast<pid_t>(layout_.thread.load(__ATOMIC_SEQ_CST));
  ssize_t left = thread == 0 ? -1
                             : call(thread, local.data(), local.size(),
                                    reinterpret_cast<const iovec*>(copy_.ranges), ranges, 0);
  if (thread == 0 || (left < 0 && (errno == EPERM || errno == ENOSYS))) may_copy_ = false;
  errno = saved;
  for (const iovec& piece : local) left -= static_cast<ssize_t>(piece.iov_len);
  return left == 0;
}

bool Peer::copy_mapped(const Packet& request, std::byte* local) {
  const bool is_read = request.operation == Operation::kRead;
  const uint32_t length = request.dma_length;
  // It serves only as the permit that the owner can take back.
  const iovec permit{local, length};
  return announced({&permit, 1}, [&] {
    const std::optional<Target> target = check(request);
    std::byte* mapped =
        target && target->file_offset != 0 ? map(target->file_offset, length) : nullptr;
    return mapped != nullptr && restartable_copy(is_read ? local : mapped, is_read ? mapped : local,
                                                 length, &copy_.ranges[0]);
  });
}

bool Peer::copy(const Packet& request, Buffers local) {
  const std::optional<Target> target = check(request);
  if (!target) return false;
  const uint32_t length = request.dma_length;
  const iovec remote = remote_range(target->address, length);
  std::array<iovec, kMaxSge + 1> pieces;
  size_t count = 0;
  // The last byte is a piece of its own, so that it lands last.
  for (uint32_t left = length; left != 0;) {
    const Buffer piece = local.take(std::max(left - 1, 1U));
    if (piece.data == nullptr) return false;
    pieces[count++] = {piece.data, piece.length};
    left -= piece.length;
  }
  return may_copy() &&
         transfer(request.operation == Operation::kRead ? kRead : kWrite, {pieces.data(), count},
                  {&remote, 1}, [&] { return check(request) == target; });
}

void await_copy(CopyRecord& record, int socket) {
  const uint32_t sequence = record.sequence.load(__ATOMIC_SEQ_CST);
  if (sequence % 2 == 0) return;
  for (int spin = 0; spin < 1000; ++spin) {
    if (record.sequence.load() != sequence) return;
    cpu_relax();
  }
  // Backwards, so that a kernel that is reading them gets a shorter list, not one with holes.
  for (size_t i = std::size(record.ranges); i-- != 0;) record.ranges[i].exchange(0);
  // Only a thread that is running, or waiting for a page, can have read the range already.
  const Uncancellable uncancellable;
  const Nanos deadline = monotonic_now() + kLongestCopy;
  while (record.sequence.load() == sequence && monotonic_now() < deadline) {
    const char state = thread_state(record.thread.get());
    if (state != 'R' && state != 'D') return;
    // After an exec, or once its ID is used again, that thread is no longer the copier.
    const timespec pause = to_timespec(20 * kMicrosecond);
    pollfd hang_up{socket, 0};
    if (ppoll(&hang_up, 1, &pause, nullptr) > 0) return;
  }
}

}  // namespace uroce::device
