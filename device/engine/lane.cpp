#include "device/engine/lane.h"

#include <cerrno>

#include "common/error.h"
#include "device/engine/engine.h"
#include "device/transport/short_path.h"

namespace uroce::device {
namespace {

// A packet that waits for a receive holds up all behind it, so it gets this long in each period.
constexpr Nanos kLongestWait = 20 * kMillisecond;
constexpr Nanos kWaitPeriod = 200 * kMillisecond;

bool needs_tap(const Options& options) { return !options.capture.empty() || options.faults.any(); }

bool is_xrc_request(const Packet& packet) {
  return packet.service == Service::kXrc && !is_response(packet.operation);
}

bool is_forwarded(const Arrival& arrival) {
  return arrival.from_wire && arrival.route.port == Route::kAnyPort;
}

}  // namespace

Lane::Lane(Engine& owner, uint32_t position)
    : Fabric(owner.keys, owner.directory.layout().lanes[position].counters, owner.options.explain),
      engine(owner),
      index(position),
      next_index_(static_cast<uint32_t>(random_word())),
      shm(owner.directory, position, counters, needs_tap(owner.options)) {
  if (needs_tap(owner.options)) tap_ = std::make_unique<Tap>(owner.options, counters);
  timers.now = monotonic_now();
}

Lane::~Lane() {
  for_each_qp([&](Qp& qp) { remove_qp(&qp); });
  xrc.clear();
  if (tap_) tap_->release(kNever);
  flush(WirePort::Flush::kAll);
}

void Lane::abandon() noexcept {
  shm.abandon();
  xrc.abandon();
  if (tap_) tap_->abandon();
  for (const auto& port : wires_) {
    if (port) port->abandon();
  }
}

// Numbers go round from a random start. So one is not soon used again, and QPs that were made
// together share the lines of `qps_`.
Qpn Lane::claim_number() {
  for (uint32_t step = 0; step < kQpsPerSlot; ++step) {
    const uint32_t at = next_index_++ % kQpsPerSlot;
    if (numbers_[at]) continue;
    numbers_[at] = true;
    return Qpn{raw(shm.slot()) << kSlotShift | at};
  }
  fail(ENOMEM, "no QP number is free");
}

void Lane::free_number(Qpn number) { numbers_[index_of(number)] = false; }

Qp* Lane::add_qp(const QpInit& init) {
  open_port(init.port);
  auto* qp = new Qp(*this, claim_number(), init);
  if (qp->service == Service::kUd && wires_[init.port]) wires_[init.port]->expect_datagrams();
  qps()[index_of(qp->number)] = qp;
  ++qp_count_;
  engine.apply_port(*qp);
  return qp;
}

void Lane::remove_qp(Qp* qp) {
  const Qpn number = qp->number;
  shm.record().qps[index_of(number)].state.store(0);
  qps()[index_of(number)] = nullptr;
  last_number_ = kNoQpn;
  delete qp;
  free_number(number);
  --qp_count_;
}

void Lane::open_port(uint32_t port) {
  const Port& description = engine.ports[port];
  if (description.netdev.empty() || wires_[port]) return;
  open_wires_.reserve(kMaxPorts);
  wires_[port] = std::make_unique<WirePort>(WirePort::Setup{
      engine.host->open_wire(port, shm.slot()), static_cast<uint8_t>(port), description.ifindex,
      counters, shm.record().parting_words[port], tap_ ? tap_->capture() : nullptr});
  open_wires_.push_back(wires_[port].get());
  wake(engine.directory.waker());
}

std::shared_ptr<Link> Lane::link_to(const Address& address, Qpn target) {
  const Route& route = address.route;
  std::shared_ptr<Link> link;
  bool on_wire = !address.is_local;
  if (route.destination.is_multicast()) {
    link = multicast.link();
    on_wire = multicast.wire_for(route) != nullptr;
  } else if (address.is_local) {
    // Early, so that the first message finds the rings ready.
    shm.link(slot_of(target))->connect();
    link = shm.link(slot_of(target));
  } else {
    link = wires_[route.port]->link(route, target);
  }
  if (tap_) link = tap_->wrap(std::move(link), on_wire);
  link->is_local = address.is_local;
  return link;
}

bool Lane::aim(Qp& qp, uint32_t ah, Qpn target) {
  if (qp.service == Service::kXrc) {
    const Address address{qp.route, qp.link->is_local};
    // If there is no such SRQ, the target's creator says so.
    const bool is_missing = address.is_local && !shm.link(slot_of(target))->connect();
    qp.link = link_to(address, is_missing ? qp.peer : target);
    return true;
  }
  const Address* address = engine.addresses.find(ah, qp.pd, qp.port);
  if (address == nullptr) return false;
  qp.route = address->route;
  qp.link = link_to(*address, target);
  return true;
}

void Lane::state_changed(Qp& qp) {
  if (qp.xrcd != nullptr) return XrcTargets::state_changed(qp);
  QpRecord& record = shm.record().qps[index_of(qp.number)];
  record.peer.set(raw(qp.peer));
  record.pd.set(qp.pd);
  record.mtu.set(static_cast<uint16_t>(qp.mtu));
  // A tap must see every packet, so it leaves peers no right to copy directly.
  const bool is_open = qp.service == Service::kRc && !qp.port_is_down && !tap_;
  record.rights.set(is_open ? static_cast<uint16_t>(qp.attr.qp_access_flags) : 0);
  record.state.store(qp.current() + 1);
}

void Lane::report(const std::string& cause) { say_once(cause); }

void Lane::on_accepted(Qpn requester, Psn end) {
  if (Qp* qp = find(requester)) [[likely]]
    qp->requester.on_accepted(end);
}

Verdict Lane::deliver(const Arrival& arrival) {
  const Verdict verdict = dispatch(arrival);
  if (verdict == Verdict::kWait) [[unlikely]]
    return bound_wait(arrival);
  if (verdict == Verdict::kAccepted) end_wait(arrival.packet.destination);
  return verdict;
}

bool Lane::deliver_short(const Packet& packet, const std::byte* payload) {
  // A guess lets the processor start on the QP before the frame has been read.
  if (packet.destination != last_number_) [[unlikely]] {
    Qp* found = find(packet.destination);
    if (found == nullptr) return false;
    last_number_ = packet.destination;
    last_qp_ = found;
  }
  if (!last_qp_->responder.take_short(*last_qp_, *this, packet, payload)) return false;
  end_wait(packet.destination);
  return true;
}

Foresight Lane::foresee(const Packet& packet, uint32_t ahead) {
  Qp* qp = find(packet.destination);
  return qp != nullptr ? qp->foresee(packet, ahead) : Foresight{.is_out_of_turn = true};
}

Verdict Lane::bound_wait(const Arrival& arrival) {
  const Nanos now = monotonic_now();
  if (awaited_ == Qpn{} || now - awaited_since_ > kWaitPeriod) {
    awaited_ = arrival.packet.destination;
    awaited_since_ = now;
  }
  if (now - awaited_since_ < kLongestWait) return Verdict::kWait;
  Arrival last_offer = arrival;
  last_offer.can_wait = false;
  return dispatch(last_offer);
}

Verdict Lane::dispatch(const Arrival& arrival) {
  Qp* qp = find(arrival.packet.destination);
  if (qp == nullptr || is_xrc_request(arrival.packet) || is_forwarded(arrival)) [[unlikely]] {
    return dispatch_unusual(arrival);
  }
  return qp->deliver(arrival);
}

Verdict Lane::dispatch_unusual(const Arrival& arrival) {
  const Packet& packet = arrival.packet;
  const Qpn target = is_xrc_request(packet) ? packet.srq : packet.destination;
  if (target == kMulticastQpn && packet.service == Service::kUd) return multicast.deliver(arrival);
  if (arrival.from_wire && !is_forwarded(arrival) && slot_of(target) != shm.slot()) {
    // The kernel steers a coalesced datagram by its first packet.
    Packet copy = packet;
    const Buffer payload{const_cast<std::byte*>(arrival.payload), packet.length};
    shm.link(slot_of(target))->transmit(arrival.route, copy, Buffers(&payload));
    return Verdict::kDone;
  }
  Qp* qp = is_xrc_request(packet) ? xrc.find(packet) : find(target);
  // A QP on a device that is not on the network takes nothing that came from it.
  if (qp == nullptr || (arrival.from_wire && !wires_[qp->port])) {
    ++counters.drop_no_qp;
    return Verdict::kDone;
  }
  Route route = arrival.route;
  if (is_forwarded(arrival)) route.port = static_cast<uint8_t>(qp->port);
  const Arrival routed{
      packet,          route, arrival.payload, arrival.from_wire, arrival.link_acknowledges,
      arrival.can_wait};
  return is_xrc_request(packet) ? XrcTargets::deliver(*qp, routed) : qp->deliver(routed);
}

}  // namespace uroce::device
