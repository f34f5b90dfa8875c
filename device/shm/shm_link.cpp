#include "device/shm/shm_link.h"

#include <cerrno>

#include "common/error.h"
#include "device/shm/shm_port.h"

namespace uroce::device {
namespace {

// Above this, two cores and the rings beat one core and the kernel, even with a wake-up to pay.
constexpr uint32_t kLongestKernelCopy = 256 << 10;
// But programs that take turns to write spin on their memory, and then the target's progress thread
// may wait a millisecond for a CPU.
constexpr uint32_t kLongestWriteInTurn = 8 << 20;
// Requests that follow each other this closely are a stream, and go faster through the rings.
constexpr Nanos kStreamGap = 400;
constexpr Nanos kShortStall = 100 * kMillisecond;
constexpr Nanos kLongestStall = 20 * kSecond;

}  // namespace

bool ShmLink::connect() {
  if (connection_ == nullptr) port_.connect(slot_);
  return connection_ != nullptr;
}

void ShmLink::offer(Connection& connection) {
  // Two lanes often connect to each other at once. If they can still agree, each polls one less.
  const bool is_better = connection_ != nullptr && connection_->producer().is_unused() &&
                         connection.was_made_here == (port_.slot() < slot_);
  if (connection_ != nullptr && !is_better) return;
  connection_ = &connection;
  was_connected_ = true;
  stalled_since_ = kNever;
}

void ShmLink::withdraw(const Connection& connection) {
  if (connection_ == &connection) connection_ = nullptr;
}

Sent ShmLink::transmit(const Route& route, Packet& run, Buffers payload) {
  if (connection_ == nullptr && !connect()) [[unlikely]]
    return lose(run);
  const Sent sent = connection_->put(route, run, payload);
  if (sent != Sent::kYes) [[unlikely]] {
    return sent == Sent::kBlocked && has_stalled() ? lose(run) : sent;
  }
  return sent;
}

Sent ShmLink::lose(const Packet& run) {
  ++counters_.drop_unreachable;
  if (!was_connected_ && run.service != Service::kUd && run.mtu != 0 &&
      port_.last_refusal() == ECONNREFUSED) {
    say_once(fmt::format(
        "no process of yours on this host has QP {:#x}. If the peer is on another host, start both "
        "ends with `uroce run --netdev IF`, where IF is the interface that joins them",
        raw(run.destination)));
  }
  return Sent::kYes;
}

Nanos ShmLink::stall() {
  const Nanos now = monotonic_now();
  const uint32_t consumed = connection_->producer().consumed();
  if (stalled_since_ == kNever || stalled_at_ != consumed) {
    stalled_at_ = consumed;
    stalled_since_ = now;
  }
  return now - stalled_since_;
}

// A full ring to a stopped peer loses packets, as a wire would, or the sender would wait for ever.
bool ShmLink::has_stalled() {
  const Nanos time = stall();
  if (time < kShortStall) return false;
  if (stalled_since_ + time - checked_at_ > kShortStall) {
    checked_at_ = stalled_since_ + time;
    peer_can_run_ = connection_->peer() != nullptr && connection_->peer()->can_run();
  }
  return !peer_can_run_ || time > kLongestStall;
}

bool ShmLink::is_full() {
  return connection_ != nullptr && !connection_->producer().has_room() && !has_stalled();
}

bool ShmLink::peer_is_behind(Qpn source) {
  return connection_ != nullptr && connection_->producer().holds_frame_of(source) && !has_stalled();
}

bool ShmLink::shortcut(const Packet& request, Buffers local, bool awaited) {
  Peer* peer = connection_ != nullptr ? connection_->peer() : nullptr;
  if (peer == nullptr) return false;
  uint32_t longest = kLongestKernelCopy;
  if (request.operation == Operation::kWrite) {
    peer->note_write();
    if (request.dma_length > longest && port_.record().was_written.exchange(0) != 0)
      longest = kLongestWriteInTurn;
  }
  if (request.dma_length - 1 >= longest || peer->is_polling()) return false;
  if (!awaited && monotonic_now() - last_copy_ < kStreamGap) return false;
  if (!peer->copy(request, local)) return false;
  if (!awaited) last_copy_ = monotonic_now();
  connection_->on_copy(request);
  return true;
}

void ShmLink::recall(Qpn source) {
  if (connection_ != nullptr) connection_->recall(source);
}

std::optional<PeerQp> ShmLink::look_up(Qpn number) {
  if (connection_ == nullptr) return PeerQp{};
  if (connection_->peer() == nullptr) return std::nullopt;
  return connection_->peer()->look_up(number);
}

}  // namespace uroce::device
