#include "device/wire/outbox.h"

#include <cerrno>

#include "common/error.h"
#include "device/tap/capture.h"

namespace uroce::device {

Outbox::Outbox(int socket, Counters& counters, Capture* capture)
    : socket_(socket), counters_(counters), capture_(capture) {}

Sent Outbox::add(const Route& route, Slot slot, const Packet& packet, Buffers& payload,
                 const std::shared_ptr<const Window>& window) {
  const uint32_t size = datagram_size(packet);
  Batch* batch = batch_for(route, slot, size);
  if (batch == nullptr) [[unlikely]] {
    return Sent::kBlocked;
  }
  std::byte* to = staging_.as() + used_;
  const Layout layout = encode_headers(packet, to);
  if (!payload.gather(to + layout.headers, layout.payload)) [[unlikely]] {
    if (batch->packets == 0) --count_;
    return Sent::kFault;
  }
  if (batch->window != window) batch->window = batch->packets == 0 ? window : nullptr;
  ++batch->packets;
  batch->size += size;
  used_ += size;
  return Sent::kYes;
}

Outbox::Batch* Outbox::batch_for(const Route& route, Slot slot, uint32_t size) {
  if (count_ > done_ && segmentation_) {
    Batch& last = batches_[count_ - 1];
    if (last.takes(size) && last.slot == slot && last.route == route) return &last;
  }
  // Sending early keeps the bytes in the cache, and lets the receiver start on them.
  const bool full = count_ == kMaxBatches || used_ >= kMaxBatchSize / 2;
  if (full && !send()) return nullptr;
  return &(batches_[count_++] = {route, slot, used_, 0, size, 0});
}

// A CRC ends in a long chain of steps, which overlaps the next one only if they run back to back.
void Outbox::seal(Batch& batch) {
  icrc_.follow({batch.route.source, batch.route.destination});
  for (; batch.sealed < batch.packets; ++batch.sealed)
    icrc_.seal(packet_of(batch, batch.sealed), batch.sealed);
}

bool Outbox::send() {
  for (uint32_t index = done_; index < count_; ++index) seal(batches_[index]);
  while (done_ < count_) {
    const int sent = submit();
    if (sent < 0 && errno == EAGAIN) return false;
    if (sent < 0) on_refused(batches_[done_++], errno);
    for (int index = 0; index < sent; ++index) on_sent(batches_[done_++]);
  }
  used_ = count_ = done_ = 0;
  return true;
}

// Offers the socket as many of the next batches as one call can take.
int Outbox::submit() {
  const Batch& first = batches_[done_];
  marker_.mark(socket_, first.route);
  if (first.is_bulk() &&
      lender_.send(socket_, first.route, bytes_of(first), first.segment, first.window)) {
    return 1;
  }
  Envelope envelopes[kMaxBatches];
  mmsghdr messages[kMaxBatches];
  unsigned count = 0;
  for (; done_ + count < count_; ++count) {
    const Batch& batch = batches_[done_ + count];
    if (count > 0 && (batch.is_bulk() || !marker_.suits(batch.route))) break;
    const auto segment = static_cast<uint16_t>(batch.packets > 1 ? batch.segment : 0);
    messages[count] = {envelopes[count].outgoing(batch.route, bytes_of(batch), segment), 0};
  }
  return send_messages(socket_, {messages, count});
}

std::span<std::byte> Outbox::bytes_of(const Batch& batch) const {
  return {staging_.as() + batch.offset, batch.size};
}

std::span<std::byte> Outbox::packet_of(const Batch& batch, uint32_t index) const {
  const uint32_t start = index * batch.segment;
  return bytes_of(batch).subspan(start, std::min(batch.segment, batch.size - start));
}

void Outbox::on_sent(const Batch& batch) {
  counters_.wire_packets_sent += batch.packets;
  counters_.wire_bytes_sent += batch.size;
  if (capture_ == nullptr) return;
  for (uint16_t index = 0; index < batch.packets; ++index) {
    capture_->record(batch.route, packet_of(batch, index), {.identification = index});
  }
}

void Outbox::on_refused(const Batch& batch, int error) {
  if (error == EIO && batch.packets > 1) {
    // Before Linux 6.11, an interface with no checksum offload cannot segment.
    segmentation_ = false;
    send_singly(batch);
    return;
  }
  counters_.drop_unreachable += batch.packets;
  if (error == EMSGSIZE) {
    say_once(fmt::format("the path to {} cannot carry packets of this size; use a smaller MTU",
                         batch.route.destination.text()));
  }
}

void Outbox::send_singly(const Batch& batch) {
  icrc_.follow({batch.route.source, batch.route.destination});
  for (uint32_t index = 0; index < batch.packets; ++index) {
    const std::span<std::byte> datagram = packet_of(batch, index);
    const auto size = static_cast<uint32_t>(datagram.size());
    icrc_.seal(datagram, 0);
    if (send_datagram(socket_, batch.route, datagram)) {
      on_sent({batch.route, batch.slot, batch.offset + index * batch.segment, size, size, 1});
    } else {
      ++counters_.drop_unreachable;
    }
  }
}

}  // namespace uroce::device
