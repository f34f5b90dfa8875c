#include "tests/sim/paths.h"

#include "common/mapping.h"
#include "device/transport/short_path.h"
#include "device/wire/codec.h"
#include "device/wire/run.h"

namespace uroce::sim {
namespace {

constexpr Nanos kRetryTime = 20 * kMicrosecond;
// The least that a lane gives a ring, so that the data wraps soonest.
constexpr uint32_t kSpan = 256 << 10;

Ring& ring_of(uint32_t side) {
  static const Mapping mapping = Mapping::anonymous(2 * sizeof(Ring));
  return mapping.as<Ring>()[side];
}

}  // namespace

Fate Path::fate_of(const Packet& packet) {
  const Fate fate = weather_(packet);
  if (fate.is_blocked) wakes_sender_at = std::min(wakes_sender_at, now_ + kRetryTime);
  return fate;
}

WirePath::WirePath(const Nanos& now, Weather weather, const Route& route, uint32_t window_bytes)
    : Path(now, std::move(weather)),
      route_(route),
      icrc_({route.source, route.destination}),
      window_(window_bytes) {
  window = &window_;
}

Sent WirePath::transmit(const Route& /*route*/, Packet& run, Buffers payload) {
  return transmit_singly(run, [&](const Packet& packet) { return send(packet, payload); });
}

Sent WirePath::send(const Packet& packet, Buffers& payload) {
  const Fate fate = fate_of(packet);
  // As a socket does, or a huge unreliable message would fill the memory.
  constexpr size_t kMostQueued = 8192;
  if (fate.is_blocked || in_flight_.size() >= kMostQueued) return Sent::kBlocked;
  Bytes datagram(datagram_size(packet));
  const Layout layout = encode_headers(packet, datagram.data());
  if (!payload.gather(datagram.data() + layout.headers, layout.payload)) return Sent::kFault;
  if (fate.is_lost) return Sent::kYes;
  icrc_.seal(datagram, 0);
  const Nanos arrival = now_ + kLatency + fate.delay;
  if (fate.copy_after) in_flight_.emplace(arrival + *fate.copy_after, datagram);
  if (const auto bit = fate.flipped_bit) {
    datagram[*bit / 8 % datagram.size()] ^= std::byte{1} << *bit % 8;
  }
  in_flight_.emplace(arrival, std::move(datagram));
  return Sent::kYes;
}

Nanos WirePath::arrives_at() const {
  return in_flight_.empty() ? kNever : std::max(in_flight_.begin()->first, waits_until_);
}

void WirePath::deliver(Node& sink) {
  while (arrives_at() <= now_) {
    const Bytes& datagram = in_flight_.begin()->second;
    Packet packet;
    const std::byte* payload = decode(datagram, packet);
    if (payload != nullptr && icrc_.verify(datagram, 0) &&
        sink.deliver({packet, route_, payload, true, false, true}) == Verdict::kWait) {
      waits_until_ = now_ + kRetryTime;
      return;
    }
    in_flight_.erase(in_flight_.begin());
  }
}

RingPath::RingPath(const Nanos& now, Weather weather, uint32_t side, bool uses_ack_packets)
    : Path(now, std::move(weather)),
      ring(ring_of(side)),
      uses_ack_packets_(uses_ack_packets),
      producer_(ring, uses_ack_packets),
      consumer_(ring, counters_, false) {
  is_local = is_ring = true;
  producer_.set_span(kSpan);
}

RingPath::~RingPath() {
  ring.consumed.set(0);
  for (uint32_t index = 0; index < Ring::kFrames && ring.frame(index).stamp.get() != 0; ++index) {
    ring.frame(index).stamp.set(0);
  }
}

Sent RingPath::transmit(const Route& route, Packet& run, Buffers payload) {
  const Fate fate = fate_of(run);
  if (fate.is_blocked) return Sent::kBlocked;
  if (fate.is_lost) return Sent::kYes;
  if (!consumer_.has_frame()) polled_at_ = now_ + kLatency;
  return producer_.put(route, run, payload);
}

bool RingPath::send_short(Qp& qp) {
  return !uses_ack_packets_ && qp.requester.send_short(qp, qp.fabric, *this);
}

std::byte* RingPath::reserve(Operation operation, uint32_t length) {
  return producer_.reserve(operation, length);
}

void RingPath::publish_short(const Packet& packet) {
  if (fate_of(packet).is_lost) return;
  if (!consumer_.has_frame()) polled_at_ = now_ + kLatency;
  producer_.publish_short(packet);
}

void RingPath::deliver(Node& sink) {
  if (!consumer_.has_frame()) return;
  if (consumer_.take(sink).report) wakes_sender_at = std::min(wakes_sender_at, now_ + 2 * kLatency);
  polled_at_ = now_ + kRetryTime;
}

void ring(Qp& qp) {
  auto* path = dynamic_cast<Path*>(qp.link.get());
  while (path != nullptr && qp.sends_short && qp.requester.unsent() - 1 < qp.requester.capacity()) {
    if (!path->send_short(qp)) break;
  }
  qp.ring();
}

}  // namespace uroce::sim
