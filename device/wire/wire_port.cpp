#include "device/wire/wire_port.h"

#include "device/tap/capture.h"
#include "device/wire/run.h"

namespace uroce::device {
namespace {

constexpr uint32_t kMaxWindow = 1 << 20;  // more only pushes the bytes in flight out of the cache
constexpr uint32_t kSmall = 8 << 10;
constexpr uint32_t kSeveral = 3;
constexpr size_t kIdleLinks = 256;
// A slower reply would delay the peer's completion by more than a system call is worth.
constexpr Nanos kPrompt = 40 * kMicrosecond;
// In a ping-pong of writes more is at stake. A peer that has its ACK stops polling, and then its
// progress thread must wake for the reply.
constexpr Nanos kPromptWrite = 150 * kMicrosecond;

uint32_t prepare(int socket, bool capturing) {
  configure_socket(socket);
  report_marks(socket, capturing);
  return std::min(enlarge_socket(socket), kMaxWindow);
}

bool is_ack(const Packet& packet) {
  return packet.operation == Operation::kAcknowledge &&
         (packet.syndrome & syndrome::kKindMask) == 0;
}

}  // namespace

class WirePort::WireLink final : public Link {
 public:
  WireLink(WirePort& port, Slot destination)
      : slot(destination), port_(port), window_(std::make_shared<Window>(port.window_ceiling_)) {
    window = window_.get();
  }
  Sent transmit(const Route& route, Packet& run, Buffers payload) override {
    return port_.transmit(*this, route, run, payload);
  }

  std::shared_ptr<const Window> shared_window() const { return window_; }

  const Slot slot;
  uint32_t streak = 0;  // requests since the link was last idle, or the peer's turn

 private:
  WirePort& port_;
  std::shared_ptr<Window> window_;
};

WirePort::WirePort(Setup setup)
    : socket_(std::move(setup.socket)),
      ifindex_(setup.ifindex),
      capture_(setup.capture),
      window_ceiling_(prepare(fd(), setup.capture != nullptr)),
      inbox_(fd(), setup.port, setup.counters, setup.capture),
      outbox_(fd(), setup.counters, setup.capture),
      ack_(setup.parting_word, setup.ifindex) {}

WirePort::~WirePort() = default;

int WirePort::fd() const { return socket_.get(); }

void WirePort::abandon() noexcept {
  socket_.reset();
  outbox_.abandon();
}

std::shared_ptr<Link> WirePort::link(const Route& route, Qpn number) {
  const std::pair key{route.destination, slot_of(number)};
  if (const auto found = links_.find(key); found != links_.end()) return found->second;
  if (links_.size() >= prune_at_) {
    std::erase_if(links_, [](const auto& entry) { return entry.second.use_count() == 1; });
    prune_at_ = 2 * links_.size() + kIdleLinks;
  }
  return links_.emplace(key, std::make_shared<WireLink>(*this, key.second)).first->second;
}

Sent WirePort::transmit(WireLink& link, const Route& route, Packet& run, Buffers payload) {
  if (is_ack(run)) {
    link.streak = 0;
    return ack_.hold(route, link.slot, run, outbox_) ? Sent::kYes : Sent::kBlocked;
  }
  // Responses keep their order.
  if (is_response(run.operation) && !ack_.release(outbox_)) return Sent::kBlocked;
  const bool charged = is_reliable(run.service) && !is_response(run.operation);
  urgent_ |= !charged || !may_wait(link, run);
  const auto window = charged && run.length > 0 ? link.shared_window() : nullptr;
  return transmit_singly(run, [&](const Packet& packet) {
    return outbox_.add(route, link.slot, packet, payload, window);
  });
}

// A request can wait at little cost only behind others that the peer has yet to answer.
bool WirePort::may_wait(WireLink& link, const Packet& run) {
  link.streak = link.window->in_flight() == 0 ? 0 : std::min(link.streak + 1, kSeveral);
  return link.streak == kSeveral && run.has(Packet::kOnly) && run.length <= kSmall;
}

void WirePort::flush(Flush reason, Nanos now) {
  switch (reason) {
    case Flush::kPosted:
      // After a posted receive, an ACK goes on waiting for the reply.
      if (outbox_.empty()) return;
      if (urgent_ || ack_.held() || !outbox_.invites_company()) send_all();
      ack_.on_reply();
      break;
    case Flush::kReceived:
    case Flush::kWritten:
      if (!outbox_.empty() ||
          !ack_.await_reply(now + (reason == Flush::kWritten ? kPromptWrite : kPrompt)))
        send_all();
      break;
    case Flush::kOverdue:
      if (outbox_.empty() && (!ack_.held() || ack_.is_awaiting(now))) break;
      [[fallthrough]];
    case Flush::kAll:
      ack_.on_no_reply();
      send_all();
      break;
  }
}

void WirePort::send_all() {
  // The ACK goes last, as only a segmented send's last packet may be shorter than the rest.
  ack_.release(outbox_);
  if (outbox_.empty() || !outbox_.send()) return;
  ack_.on_sent();
  urgent_ = false;
}

bool WirePort::has_backlog() const { return !outbox_.empty() || ack_.held() || !inbox_.empty(); }

void WirePort::expect_datagrams() { report_marks(fd(), true); }

void WirePort::join(const Gid& group) { set_membership(fd(), ifindex_, group, true); }

void WirePort::leave(const Gid& group) {
  set_membership(fd(), ifindex_, group, false);
  if (capture_ != nullptr) capture_->leave(group);
}

}  // namespace uroce::device
