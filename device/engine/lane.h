// A share of a process's QPs, with their own lock, slot, rings and sockets, so that threads on
// separate QPs do not meet. Unless a member says otherwise, its caller holds `lock`.
#pragma once

#include <memory>
#include <vector>

#include "common/biased_lock.h"
#include "device/engine/addresses.h"
#include "device/engine/burst.h"
#include "device/engine/multicast.h"
#include "device/engine/xrc.h"
#include "device/shm/shm_port.h"
#include "device/tap/tap.h"
#include "device/transport/qp.h"
#include "device/wire/wire_port.h"

namespace uroce::device {

class Engine;

class Lane final : public Fabric, public Sink {
 public:
  Lane(Engine& owner, uint32_t position);
  ~Lane() override;
  void abandon() noexcept;

  // Who runs the lane: lane_progress.cpp. Each of these takes the lock itself.
  //
  // While the application keeps polling, it *drives* the lane: peers wake nobody, and the progress
  // thread only looks each tick at whether the polls go on. Otherwise the thread serves the lane.
  [[gnu::noinline, gnu::flatten]] void ring(Qp& qp);
  // The same, if it is the usual case: the thread that has the lock's bias has posted one short
  // request.
  bool try_ring(Qp& qp);
  // False if there was nothing to do.
  bool poll();
  // The thread may have been woken for a packet that the poller then took, and still be waiting for
  // this CPU. Until it has run and slept again, no packet can make it preempt the application.
  bool should_yield() const { return should_yield_.load(std::memory_order_relaxed); }
  // Polls a lane for a thread that is waiting on another, if it is the one that drives both.
  [[gnu::noinline]] void help();
  bool is_driven_by_caller() const {
    return is_driven() && driver_.load(std::memory_order_relaxed) == __builtin_thread_pointer();
  }
  // Leaves the lane to the progress thread.
  void hand_back();
  // For the progress thread: one round of work, and then what to sleep on.
  struct Served {
    bool moved = false;
    bool completed = false;  // so the application is about to want a CPU
  };
  Served serve(Nanos now);
  Nanos rest(Nanos now, std::vector<int>& sockets);
  void on_connections_readable();
  // The poller is giving its CPU to others, and will be back.
  void set_yielding(bool yielding) { yielding_.store(yielding, std::memory_order_relaxed); }
  // Counts the application's calls while the thread serves.
  uint32_t visits() const { return visits_.load(std::memory_order_relaxed); }

  // Sends what was waiting for company, before a command can take away what it needs.
  void end_burst();
  bool is_in_burst() const { return burst_.is_waiting(); }
  // Sends what a command has left waiting, and makes sure of the next deadline.
  void settle();

  // Its objects: lane.cpp.
  Qpn claim_number();
  void free_number(Qpn number);
  Qp* add_qp(const QpInit& init);
  void remove_qp(Qp* qp);
  uint32_t qp_count() const { return qp_count_; }
  template <typename Visit>
  void for_each_qp(Visit visit) {
    for (uint32_t i = 0; i < kQpsPerSlot && qp_count_ != 0; ++i) {
      if (numbers_[i] && qps()[i] != nullptr) visit(*qps()[i]);
    }
  }
  void open_port(uint32_t port);
  WirePort* wire(uint32_t port) const { return wires_[port].get(); }
  std::shared_ptr<Link> link_to(const Address& address, Qpn target);

  Verdict deliver(const Arrival& arrival) override;
  Foresight foresee(const Packet& packet, uint32_t ahead) override;
  // As Responder::take_short.
  bool deliver_short(const Packet& packet, const std::byte* payload);

  // Whether their state is likely to have left the cache.
  bool has_many_qps() const { return qp_count_ > 256; }
  Qp* find(Qpn number) const {
    return slot_of(number) == shm.slot() ? qps()[index_of(number)] : nullptr;
  }
  void on_accepted(Qpn requester, Psn end);
  bool aim(Qp& qp, uint32_t ah, Qpn target) override;
  void state_changed(Qp& qp) override;
  void report(const std::string& cause) override;

  BiasedLock lock;
  Engine& engine;
  const uint32_t index;
  Multicast multicast{*this};
  XrcTargets xrc{*this};

 private:
  Qp** qps() const { return qps_.as<Qp*>(); }
  Verdict dispatch(const Arrival& arrival);
  [[gnu::noinline]] Verdict dispatch_unusual(const Arrival& arrival);
  void end_wait(Qpn served) {
    if (served == awaited_) [[unlikely]]
      awaited_ = {};
  }
  [[gnu::cold]] Verdict bound_wait(const Arrival& arrival);

  bool is_driven() const { return driven_.load(std::memory_order_relaxed); }
  uint32_t polls() const { return polls_.load(std::memory_order_relaxed); }
  void ring_any(Qp& qp);
  [[gnu::noinline]] void end_visit();
  bool run_once(bool may_heat, WirePort::Flush before, WirePort::Flush afterwards);
  [[gnu::noinline]] bool run_wires(WirePort::Flush before, WirePort::Flush afterwards,
                                   bool has_moved);
  [[gnu::noinline]] void run_timers();
  void flush(WirePort::Flush reason);
  bool awaits_reply() const;
  [[gnu::noinline]] void check_clock();
  void stop_driving(Nanos now);
  Nanos deadline() const;
  void keep_deadline();

  Mapping qps_ = Mapping::anonymous(kQpsPerSlot * sizeof(void*));
  std::vector<WirePort*> open_wires_;

  std::atomic<bool> driven_{false};
  std::atomic<bool> yielding_{false};
  std::atomic<bool> should_yield_{false};
  std::atomic<const void*> driver_{nullptr};  // the thread that polled last
  std::atomic<uint32_t> visits_{0};
  std::atomic<uint32_t> polls_{0};
  uint32_t polls_when_served_ = 0;    // when the thread last took over
  uint32_t completions_at_poll_ = 0;  // if there are no more, the poller is still waiting
  Nanos served_until_ = 0;            // the application may not drive before then
  Nanos thread_due_ = 0;              // when the thread will next come by itself
  Nanos cool_at_ = 0;
  Burst burst_;
  // Only the progress thread uses these.
  Nanos tick_at_ = 0;
  uint32_t polls_at_tick_ = 0;

  Qpn last_number_ = kNoQpn;  // of the QP that last had a short request
  Qp* last_qp_ = nullptr;
  Qpn awaited_{};  // a QP whose packet was told to wait for a receive
  Nanos awaited_since_ = 0;

  uint32_t qp_count_ = 0;
  std::vector<bool> numbers_ = std::vector<bool>(kQpsPerSlot);
  uint32_t next_index_;
  std::array<std::unique_ptr<WirePort>, kMaxPorts> wires_;

 public:
  ShmPort shm;

 private:
  std::unique_ptr<Tap> tap_;  // last, as it holds links of all the above
};

inline Lane& lane_of(const Qp& qp) { return static_cast<Lane&>(qp.fabric); }

}  // namespace uroce::device
