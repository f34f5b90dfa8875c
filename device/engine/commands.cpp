// The control half of the command interface.
#include <cerrno>

#include "common/error.h"
#include "device/engine/engine.h"

namespace uroce::device {
namespace {

using Pause = Engine::Pause;

// Takes a region from the lanes and from peers. Nothing lands in it afterwards.
void withdraw(Engine& engine, Key key) {
  engine.keys.withdraw(key);
  const KeyRecord& record = engine.keys.record(key);
  const auto* memory = reinterpret_cast<std::byte*>(static_cast<uintptr_t>(record.memory.get()));
  engine.await_copies(memory, record.length.get());
  if (record.file_offset.get() != 0) engine.directory.release(memory);
}

}  // namespace

Nic::Nic(std::unique_ptr<Host> host, const Options& options, PortObserver& observer)
    : engine_(std::make_unique<Engine>(std::move(host), options, observer)) {}

Nic::~Nic() = default;

void Nic::abandon() noexcept { engine_->abandon(); }

void Nic::end_bursts() {
  engine_->for_each_lane([](Lane& lane) {
    // The holder may be this thread, exiting from a signal handler, so the wait is bounded.
    const Nanos deadline = monotonic_now() + 100 * kMillisecond;
    while (lane.is_in_burst() && lane.lock.seems_held()) {
      if (monotonic_now() > deadline) return;
      std::this_thread::yield();
    }
    if (!lane.is_in_burst()) return;
    const BiasedLock::Guard guard(lane.lock);
    lane.end_burst();
  });
}

std::vector<Port> Nic::ports() {
  const Pause pause(*engine_);
  return engine_->ports;
}

Key Nic::register_region(const Region& region) {
  const Pause pause(*engine_);
  const Key key = engine_->keys.allocate();
  engine_->keys.set_region(key, region, engine_->directory.hold(region.memory, region.length));
  return key;
}

void Nic::change_region(Key key, const Region& region) {
  const Pause pause(*engine_);
  withdraw(*engine_, key);
  engine_->keys.set_region(key, region, engine_->directory.hold(region.memory, region.length));
}

Key Nic::allocate_window(Pd pd, ibv_mw_type type) {
  const Pause pause(*engine_);
  return engine_->keys.add_window(pd, type);
}

void Nic::release_key(Key key) {
  const Pause pause(*engine_);
  withdraw(*engine_, key);
  engine_->keys.release(key);
}

std::byte* Nic::allocate_mappable(size_t length) {
  const Pause pause(*engine_);
  return engine_->directory.allocate(length);
}

void Nic::free_mappable(std::byte* memory) {
  const Pause pause(*engine_);
  engine_->directory.free(memory);
}

Cq* Nic::create_cq(const CqInit& init) { return new Cq(init, engine_.get()); }

void Nic::resize_cq(Cq& cq, const urocedv_ring& ring, uint32_t capacity) {
  const Pause pause(*engine_);
  cq.resize(ring, capacity);
}

void Nic::moderate_cq(Cq& cq, uint16_t count, uint16_t microseconds) {
  const Pause pause(*engine_);
  cq.moderate(count, microseconds);
}

void Nic::destroy_cq(Cq* cq) {
  const Pause pause(*engine_);
  delete cq;
}

Srq* Nic::create_srq(const SrqInit& init) {
  const Pause pause(*engine_);
  auto srq = std::make_unique<Srq>(init);
  if (init.xrcd != nullptr) {
    Lane& lane = engine_->first_lane();
    lane.xrc.add_srq(*srq);
    init.cq->sharing.add(lane.index);
  }
  return srq.release();
}

Qpn Nic::srq_number(const Srq& srq) { return srq.number; }

void Nic::resize_srq(Srq& srq, const urocedv_ring& ring) {
  const Pause pause(*engine_);
  srq.queue.resize(ring);
}

void Nic::set_srq_limit(Srq& srq, uint32_t limit) {
  const Pause pause(*engine_);
  srq.limit = limit;
}

uint32_t Nic::srq_limit(Srq& srq) {
  const Pause pause(*engine_);
  return srq.limit;
}

void Nic::destroy_srq(Srq* srq) {
  const Pause pause(*engine_);
  if (srq->xrcd != nullptr) {
    engine_->first_lane().xrc.remove_srq(*srq);
    engine_->first_lane().settle();
  }
  delete srq;
}

Xrcd* Nic::open_xrcd(int inode_fd, int flags) {
  const Pause pause(*engine_);
  Lane& lane = engine_->first_lane();
  return lane.xrc.add_domain(
      inode_fd < 0 ? make_shared_file("uroce-xrcd", Xrcd::kFileSize)
                   : engine_->host->open_xrc_domain(inode_fd, flags, Xrcd::kFileSize));
}

void Nic::close_xrcd(Xrcd* xrcd) {
  const Pause pause(*engine_);
  engine_->first_lane().xrc.remove_domain(xrcd);
}

Qp* Nic::create_qp(const QpInit& init) {
  const Pause pause(*engine_);
  if (init.type == IBV_QPT_XRC_RECV) return engine_->first_lane().xrc.create(init);
  const std::array shared{init.send_cq != nullptr ? &init.send_cq->sharing : nullptr,
                          init.recv_cq != nullptr ? &init.recv_cq->sharing : nullptr,
                          init.srq != nullptr ? &init.srq->sharing : nullptr};
  uint32_t lanes = 0;
  for (const Sharing* sharing : shared) lanes |= sharing != nullptr ? sharing->lanes() : 0;
  Lane& lane = engine_->choose_lane(lanes);
  Qp* qp = lane.add_qp(init);
  for (Sharing* sharing : shared) {
    if (sharing != nullptr) sharing->add(lane.index);
  }
  return qp;
}

Qp* Nic::open_qp(const QpInit& init, Qpn number) {
  const Pause pause(*engine_);
  return engine_->first_lane().xrc.open(init, number);
}

Qpn Nic::qp_number(const Qp& qp) { return qp.number; }

void Nic::modify_qp(Qp& qp, ibv_qp_state from, const ibv_qp_attr& attr, int mask) {
  const Pause pause(*engine_);
  Lane& lane = lane_of(qp);
  lane.timers.now = monotonic_now();
  if (qp.xrcd != nullptr) XrcTargets::load(qp);
  const bool ends = (mask & IBV_QP_STATE) != 0 &&
                    (attr.qp_state == IBV_QPS_RESET || attr.qp_state == IBV_QPS_ERR);
  if (qp.current() != from && !ends) fail(EINVAL, "the QP has changed state meanwhile");
  Address address;
  if ((mask & IBV_QP_AV) != 0) {
    address = check_address(*engine_->host, engine_->ports[qp.port], qp.port, attr.ah_attr);
    if (address.route.destination.is_multicast()) fail(EINVAL, "only a UD QP can send to a group");
    if (qp.requester.is_draining())
      fail(EBUSY, "the address cannot change while sends are in flight");
    const Qpn peer = (mask & IBV_QP_DEST_QPN) != 0 ? Qpn{attr.dest_qp_num & kMask24} : qp.peer;
    auto link = lane.link_to(address, peer);
    qp.requester.stop();
    qp.requester.forget_aim();
    qp.link = std::move(link);
    qp.route = address.route;
  }
  qp.modify(attr, mask);
  if (qp.xrcd != nullptr) XrcTargets::store(qp, mask, address);
  if (ends || (mask & IBV_QP_ACCESS_FLAGS) != 0) {
    lane.shm.await_copies(nullptr, 0, ends ? qp.number : Qpn{});
  }
  lane.settle();
}

ibv_qp_attr Nic::query_qp(Qp& qp) {
  const Pause pause(*engine_);
  if (qp.xrcd != nullptr) XrcTargets::load(qp);
  return qp.query();
}

void Nic::destroy_qp(Qp* qp) {
  const Pause pause(*engine_);
  Lane& lane = lane_of(*qp);
  if (qp->xrcd != nullptr) {
    XrcTargets::close(qp);
  } else {
    lane.multicast.detach_all(*qp);
    const Qpn number = qp->number;
    lane.remove_qp(qp);
    lane.shm.await_copies(nullptr, 0, number);
  }
  lane.settle();
}

void Nic::attach_multicast(Qp& qp, const Gid& group) {
  const Pause pause(*engine_);
  lane_of(qp).multicast.attach(qp, group);
}

void Nic::detach_multicast(Qp& qp, const Gid& group) {
  const Pause pause(*engine_);
  lane_of(qp).multicast.detach(qp, group);
}

uint32_t Nic::create_ah(uint32_t port, Pd pd, const ibv_ah_attr& attr) {
  const Pause pause(*engine_);
  return engine_->addresses.add(check_address(*engine_->host, engine_->ports[port], port, attr),
                                pd);
}

void Nic::destroy_ah(uint32_t number) {
  const Pause pause(*engine_);
  engine_->addresses.remove(number);
}

}  // namespace uroce::device
