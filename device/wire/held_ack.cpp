#include "device/wire/held_ack.h"

namespace uroce::device {
namespace {

constexpr uint32_t kPattern = 2;

}  // namespace

bool HeldAck::hold(const Route& route, Slot slot, const Packet& ack, Outbox& outbox) {
  // More has come first, so this is a stream.
  on_no_reply();
  const bool supersedes =
      ack.destination == ack_.destination && route == route_ && !ack.psn.before(ack_.psn);
  if (!supersedes && !release(outbox)) return false;
  route_ = route;
  slot_ = slot;
  ack_ = ack;
  held_ = true;
  return true;
}

bool HeldAck::release(Outbox& outbox) {
  Buffers none;
  held_ = held_ && outbox.add(route_, slot_, ack_, none, nullptr) != Sent::kYes;
  return !held_;
}

void HeldAck::on_sent() {
  if (!bequeathed_ || held_) return;
  parting_word_.length.store(0);
  bequeathed_ = false;
}

bool HeldAck::await_reply(Nanos due) {
  if (!held_) return false;
  reply_due_ = due;
  if (prompt_replies_ < kPattern) return false;
  bequeath();
  return true;
}

void HeldAck::on_reply() {
  if (reply_due_ == 0) return;
  const bool prompt = monotonic_now() < reply_due_;
  prompt_replies_ = prompt ? std::min(prompt_replies_ + 1, kPattern) : 0;
  reply_due_ = 0;
}

void HeldAck::on_no_reply() {
  if (reply_due_ == 0) return;
  prompt_replies_ = 0;
  reply_due_ = 0;
}

void HeldAck::bequeath() {
  parting_word_.length.store(0);
  parting_word_.ifindex.set(ifindex_);
  parting_word_.source = route_.source;
  parting_word_.destination = route_.destination;
  const size_t size = encode(ack_, {}, {route_.source, route_.destination},
                             reinterpret_cast<std::byte*>(parting_word_.datagram));
  parting_word_.length.store(static_cast<uint32_t>(size));
  bequeathed_ = true;
}

}  // namespace uroce::device
