#include "device/engine/engine.h"

#include <cerrno>

#include "common/error.h"

namespace uroce::device {
namespace {

LinkKind kind_of(const Qp& qp) {
  if (!qp.link) return LinkKind::kNone;
  return qp.link->is_local ? LinkKind::kSharedMemory : LinkKind::kWire;
}

}  // namespace

Engine::Pause::Pause(Engine& engine) : engine_(engine) {
  engine_.commands_.lock();
  engine_.for_each_lane([](Lane& lane) { lane.lock.lock(); });
  contained([&] { engine_.for_each_lane([](Lane& lane) { lane.end_burst(); }); });
}

Engine::Pause::~Pause() {
  engine_.for_each_lane([](Lane& lane) { lane.lock.unlock(); });
  engine_.commands_.unlock();
}

Engine::Engine(std::unique_ptr<Host> services, Options chosen, Nic::PortObserver& observer)
    : options(std::move(chosen)),
      host(std::move(services)),
      ports(host->ports()),
      keys(directory.layout().keys, random_word()),
      observer_(observer),
      most_lanes_(std::clamp(std::thread::hardware_concurrency(), 1U, kMaxLanes)) {
  if (ports.size() > kMaxPorts) fail(EINVAL, "at most {} interfaces can be used", kMaxPorts);
  install_fault_guard();
  progress_.emplace(*this);
}

Engine::~Engine() {
  progress_.reset();
  await_copies();
}

void Engine::abandon() noexcept {
  for_each_lane([](Lane& lane) { lane.abandon(); });
  host->abandon();
  directory.abandon();
}

Lane& Engine::add_lane() {
  const uint32_t index = lane_count();
  auto lane = std::make_unique<Lane>(*this, index);
  if (index == 0) host->announce(directory.fd());
  // It joins the caller's Pause.
  lane->lock.lock();
  lanes_[index] = std::move(lane);
  lane_count_.store(index + 1, std::memory_order_release);
  wake(directory.waker());
  return *lanes_[index];
}

Lane& Engine::first_lane() { return lane_count() != 0 ? lane(0) : add_lane(); }

Lane& Engine::choose_lane(uint32_t mask) {
  if (mask != 0) return lane(__builtin_ctz(mask));
  Lane* emptiest = &first_lane();
  for_each_lane([&](Lane& other) {
    if (other.qp_count() < emptiest->qp_count()) emptiest = &other;
  });
  return emptiest->qp_count() != 0 && lane_count() < most_lanes_ ? add_lane() : *emptiest;
}

void Engine::apply_port(Qp& qp) {
  qp.set_port_down(!ports[qp.port].active);
  if (qp.service == Service::kUd) qp.mtu = ports[qp.port].mtu;
  qp.fabric.state_changed(qp);
}

void Engine::await_copies(const std::byte* memory, uint64_t length) const {
  for_each_lane([&](Lane& lane) { lane.shm.await_copies(memory, length); });
}

void Engine::members(const Gid& group, std::vector<Slot>& slots) {
  const std::lock_guard guard(members_);
  host->members(group, slots);
}

void Engine::service_host() {
  const Pause pause(*this);
  host->service(*this);
}

void Engine::report_fatal(std::string_view cause) {
  say(cause);
  for (uint32_t port = 0; port < ports.size(); ++port) {
    observer_.on_port_event(port, IBV_EVENT_DEVICE_FATAL);
  }
}

void Engine::ports_changed() {
  const std::vector<Port> before = std::exchange(ports, host->ports());
  for_each_lane([&](Lane& lane) { lane.for_each_qp([&](Qp& qp) { apply_port(qp); }); });
  for (uint32_t port = 0; port < ports.size(); ++port) {
    if (ports[port].gids != before[port].gids) observer_.on_port_event(port, IBV_EVENT_GID_CHANGE);
    if (ports[port].active == before[port].active) continue;
    observer_.on_port_event(port, ports[port].active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
  }
}

Snapshot Engine::snapshot() {
  Snapshot result{.counters = sum_counters(directory.layout())};
  for_each_lane([&](Lane& lane) {
    lane.for_each_qp([&](const Qp& qp) {
      const ReceiveQueue& receives = qp.responder.receive_queue();
      result.qps.push_back({qp.number, qp.port, qp.type, qp.current(), qp.route.destination,
                            qp.peer, kind_of(qp), qp.requester.queued(), qp.requester.capacity(),
                            receives.waiting(), receives.capacity()});
    });
  });
  return result;
}

}  // namespace uroce::device
