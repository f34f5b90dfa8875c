#include "device/wire/inbox.h"

#include "device/tap/capture.h"
#include "device/wire/codec.h"

namespace uroce::device {

Inbox::Inbox(int socket, uint8_t port, Counters& counters, Capture* capture)
    : socket_(socket), port_(port), counters_(counters), capture_(capture) {}

bool Inbox::receive(Sink& sink) {
  if (empty() && !fill()) return false;
  const std::byte* start = rest_.data();
  while (deliver_message(sink)) {
    if (++next_ == count_) return true;
    open_message();
  }
  return rest_.data() != start;
}

bool Inbox::fill() {
  for (size_t index = 0; index < depth_; ++index) {
    messages_[index].msg_hdr =
        envelopes_[index].incoming({buffers_.as() + index * kBufferSize, kBufferSize});
  }
  count_ = std::max(0, receive_messages(socket_, {messages_.data(), depth_}));
  next_ = 0;
  // Asking for more than is there delays a lone packet, and many large messages would overflow
  // the cache. Only a queue of small ones gains from depth.
  const bool queued = count_ == depth_ && messages_[count_ - 1].msg_len <= kMaxDatagram;
  depth_ = queued ? std::min(depth_ * 4, kMaxDepth) : 1;
  if (count_ > 0) open_message();
  return count_ > 0;
}

void Inbox::open_message() {
  mmsghdr& message = messages_[next_];
  postmark_ = read_postmark(message.msg_hdr);
  postmark_.route.port = port_;
  if (postmark_.segment == 0) postmark_.segment = message.msg_len;
  rest_ = {buffers_.as() + size_t{next_} * kBufferSize, message.msg_len};
  identification_ = 0;
  icrc_.follow({postmark_.route.source, postmark_.route.destination, postmark_.source_port});
}

// False if a packet must wait.
bool Inbox::deliver_message(Sink& sink) {
  do {
    const auto datagram = rest_.first(std::min<size_t>(postmark_.segment, rest_.size()));
    offered_ = !deliver_packet(datagram, sink);
    if (offered_) return false;
    rest_ = rest_.subspan(datagram.size());
    ++identification_;
  } while (!rest_.empty());
  return true;
}

bool Inbox::deliver_packet(std::span<const std::byte> datagram, Sink& sink) {
  Packet packet;
  const std::byte* payload = decode(datagram, packet);
  if (!offered_) {
    const auto found = payload != nullptr ? icrc_.verify(datagram, identification_) : std::nullopt;
    identification_ = found.value_or(identification_);
    if (capture_ != nullptr) [[unlikely]] {
      capture_->record_received(postmark_.route, datagram,
                                {postmark_.source_port, identification_});
    }
    if (!found) [[unlikely]] {
      ++(payload == nullptr ? counters_.drop_malformed : counters_.drop_icrc);
      return true;
    }
    ++counters_.wire_packets_received;
    counters_.wire_bytes_received += datagram.size();
  }
  const Arrival arrival{packet, postmark_.route, payload, true, false, true};
  return sink.deliver(arrival) != Verdict::kWait;
}

}  // namespace uroce::device
