#include "device/tap/tap.h"

#include <algorithm>

#include "device/tap/capture.h"
#include "device/wire/codec.h"
#include "device/wire/run.h"

namespace uroce::device {
namespace {

constexpr uint32_t kLocalWindow = 256 << 10;
constexpr size_t kMaxHeld = 4096;
constexpr Nanos kReorderDelay = 50 * kMicrosecond;  // for later packets to overtake in
constexpr Nanos kRetryDelay = 50 * kMicrosecond;

}  // namespace

class Tap::TappedLink final : public Link {
 public:
  TappedLink(Tap& tap, std::shared_ptr<Link> inner, bool on_wire)
      : tap_(tap), inner_(std::move(inner)), on_wire_(on_wire) {
    window = inner_->window != nullptr ? inner_->window : &window_;
    // Only a fault can lose a packet within a host, and a probe would clutter the capture.
    if (!on_wire && !tap.faults_.any()) window_.expect_round_trip(kSecond);
    if (tap.faults_.delay > 0) window->expect_round_trip(2 * tap.faults_.delay);
  }

  Sent transmit(const Route& route, Packet& run, Buffers payload) override {
    return transmit_singly(run, [&](const Packet& packet) {
      Held held{inner_, on_wire_, route, packet, std::vector<std::byte>(packet.length)};
      if (!payload.gather(held.payload.data(), packet.length)) return Sent::kFault;
      return tap_.admit(std::move(held));
    });
  }

  bool peer_is_behind(Qpn source) override { return inner_->peer_is_behind(source); }
  std::optional<PeerQp> look_up(Qpn number) override { return inner_->look_up(number); }

 private:
  Tap& tap_;
  std::shared_ptr<Link> inner_;
  bool on_wire_;
  Window window_{kLocalWindow};
};

Tap::Tap(const Options& options, Counters& counters)
    : faults_(options.faults), counters_(counters), random_(options.faults.seed) {
  if (!options.capture.empty()) capture_ = std::make_unique<Capture>(options.capture);
}

Tap::~Tap() = default;

Capture* Tap::capture() { return capture_.get(); }

void Tap::abandon() noexcept {
  if (capture_) capture_->abandon();
}

std::shared_ptr<Link> Tap::wrap(std::shared_ptr<Link> inner, bool on_wire) {
  if (on_wire && !faults_.any()) return inner;
  if (const auto found = wrappers_.find(inner.get()); found != wrappers_.end()) {
    if (auto wrapper = found->second.lock()) return wrapper;
  }
  std::erase_if(wrappers_, [](const auto& entry) { return entry.second.expired(); });
  auto wrapper = std::make_shared<TappedLink>(*this, inner, on_wire);
  wrappers_[inner.get()] = wrapper;
  return wrapper;
}

Sent Tap::admit(Held held) {
  if (held_.size() >= kMaxHeld || (faults_.delay == 0 && is_stuck(*held.inner))) {
    return Sent::kBlocked;
  }
  const bool lost = happens(faults_.loss);
  const bool reordered = happens(faults_.reorder);
  const bool duplicated = happens(faults_.duplicate);
  if (lost) {
    ++counters_.drop_injected;
    return Sent::kYes;
  }
  const Nanos delay = faults_.delay + (reordered ? kReorderDelay : 0);
  if (duplicated) pass_after(delay, held);
  pass_after(delay, std::move(held));
  return Sent::kYes;
}

bool Tap::is_stuck(const Link& link) const {
  return std::any_of(held_.begin(), held_.end(), [&](const auto& entry) {
    return entry.second.offered && entry.second.inner.get() == &link;
  });
}

void Tap::pass_after(Nanos delay, Held held) {
  if (delay > 0 || !pass(held)) held_.emplace(monotonic_now() + delay, std::move(held));
}

// False if the link has no room.
bool Tap::pass(Held& held) {
  // First, or the peer's answer could come before it in the file.
  if (!std::exchange(held.offered, true) && capture_ && !held.on_wire) {
    std::byte datagram[kMaxDatagram];
    const Flow flow{held.route.source, held.route.destination};
    capture_->record(held.route, {datagram, encode(held.packet, held.payload, flow, datagram)});
  }
  const Buffer buffer{held.payload.data(), held.packet.length};
  Packet packet = held.packet;
  return held.inner->transmit(held.route, packet, Buffers(&buffer)) == Sent::kYes;
}

// SplitMix64, which gives the same sequence on every platform.
bool Tap::happens(double chance) {
  uint64_t value = random_ += 0x9e3779b97f4a7c15;
  value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
  value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
  return static_cast<double>((value ^ (value >> 31)) >> 11) * 0x1p-53 < chance;
}

void Tap::release(Nanos now) {
  // A link with no room keeps its packets in order, and holds up no other.
  std::vector<Link*> full;
  for (auto entry = held_.begin(); entry != held_.end() && entry->first <= now;) {
    Link* link = entry->second.inner.get();
    if (std::find(full.begin(), full.end(), link) != full.end()) {
      ++entry;
    } else if (pass(entry->second)) {
      entry = held_.erase(entry);
    } else {
      full.push_back(link);
      retry_at_ = monotonic_now() + kRetryDelay;
    }
  }
}

Nanos Tap::deadline() const {
  return held_.empty() ? kNever : std::max(held_.begin()->first, retry_at_);
}

}  // namespace uroce::device
