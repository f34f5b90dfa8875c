// Threads that post, poll, arm, register and destroy at once, on shared and separate queues.
// Every message must arrive once and intact, and every request must complete once.
#include <fcntl.h>
#include <poll.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <string>
#include <thread>

#include "common/clock.h"
#include "tests/provider/rig.h"

// The fortified poll. The shim runs the device in both, but inside its own wrapper of the plain one
// ThreadSanitizer sees no atomic, and so no lock.
extern "C" int checked_poll(pollfd* fds, nfds_t count, int timeout, size_t size) asm("__poll_chk");

namespace uroce::test {
namespace {

constexpr uint32_t kWorkers = 4;
constexpr uint32_t kBurst = 4;  // of each worker's requests in flight
constexpr uint32_t kSlots = 64;
constexpr uint32_t kBursts = 25;
constexpr int kDepth = 256;
constexpr unsigned kRights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;

struct Message {
  uint64_t worker;
  uint64_t serial;
  uint64_t inverse;
};

// Whichever thread polls a completion adds it to its worker's account.
struct Account {
  std::atomic<uint64_t> completed{0};
  std::atomic<uint64_t> received{0};  // the sum of the serials
  uint64_t posted = 0;
};

class Stress : Rig {
 public:
  Stress();
  void work(uint32_t worker, uint32_t rounds);
  void await_events(const std::atomic<bool>& is_done);
  void finish();

 private:
  ibv_qp* make_end(ibv_cq* send_cq, ibv_cq* recv_cq, ibv_srq* srq) const;
  void join(ibv_qp* qp, const ibv_qp* peer) const;
  void offer(uint64_t slot);
  bool drain(ibv_cq* from);
  void burst(uint32_t worker, ibv_qp* qp, ibv_cq* own, const ibv_mr& region);

  ibv_comp_channel* channel_ = ibv_create_comp_channel(context);
  ibv_cq* shared_ = make_cq(kDepth, channel_);
  ibv_srq* srq_ = make_srq(kSlots);
  std::array<Message, kSlots> slots_{};
  ibv_mr* slots_mr_ = ibv_reg_mr(pd, slots_.data(), sizeof slots_, kRights);
  ibv_qp* common_ = connect(make_end(shared_, shared_, srq_));
  std::array<Account, kWorkers> accounts_;
};

Stress::Stress() {
  require(slots_mr_ != nullptr && fcntl(channel_->fd, F_SETFL, O_NONBLOCK) == 0, "setting up");
  for (uint32_t slot = 0; slot < kSlots; ++slot) offer(slot);
}

ibv_qp* Stress::make_end(ibv_cq* send_cq, ibv_cq* recv_cq, ibv_srq* srq) const {
  return make_qp({.send_cq = send_cq,
                  .recv_cq = recv_cq,
                  .srq = srq,
                  .cap = {2 * kWorkers * kBurst, 0, 1, 0, sizeof(Message)},
                  .qp_type = IBV_QPT_RC});
}

void Stress::join(ibv_qp* qp, const ibv_qp* peer) const {
  for (const auto& [state, mask] :
       {std::pair{IBV_QPS_INIT, kToInit}, std::pair{IBV_QPS_RTR, kToRtr},
        std::pair{IBV_QPS_RTS, kToRts}}) {
    ibv_qp_attr attr = attributes(peer, state);
    require(ibv_modify_qp(qp, &attr, mask) == 0, "ibv_modify_qp");
  }
}

void Stress::offer(uint64_t slot) {
  ibv_sge entry{reinterpret_cast<uintptr_t>(&slots_[slot]), sizeof(Message), slots_mr_->lkey};
  ibv_recv_wr wr{.wr_id = slot, .sg_list = &entry, .num_sge = 1};
  ibv_recv_wr* bad = nullptr;
  require(ibv_post_srq_recv(srq_, &wr, &bad) == 0, "ibv_post_srq_recv");
}

bool Stress::drain(ibv_cq* from) {
  std::array<ibv_wc, 8> completions{};
  const int count = ibv_poll_cq(from, completions.size(), completions.data());
  require(count >= 0, "ibv_poll_cq");
  for (int i = 0; i < count; ++i) {
    const ibv_wc& wc = completions[i];
    require(wc.status == IBV_WC_SUCCESS, ibv_wc_status_str(wc.status));
    if (wc.opcode != IBV_WC_RECV) {
      ++accounts_.at(wc.wr_id).completed;
      continue;
    }
    const Message message = slots_.at(wc.wr_id);
    require(message.inverse == ~message.serial, "a message is corrupt");
    offer(wc.wr_id);
    accounts_.at(message.worker).received += message.serial;
  }
  return count != 0;
}

// Each message follows an unsignalled write.
void Stress::burst(uint32_t worker, ibv_qp* qp, ibv_cq* own, const ibv_mr& region) {
  Account& account = accounts_[worker];
  for (uint32_t i = 0; i < kBurst; ++i) {
    ++account.posted;
    Message message{worker, account.posted, ~account.posted};
    ibv_sge entry{reinterpret_cast<uintptr_t>(&message), sizeof message};
    ibv_send_wr send{worker, nullptr, &entry, 1, IBV_WR_SEND, IBV_SEND_SIGNALED | IBV_SEND_INLINE};
    ibv_send_wr write{worker, &send, &entry, 1, IBV_WR_RDMA_WRITE, IBV_SEND_INLINE};
    write.wr.rdma = {reinterpret_cast<uintptr_t>(region.addr), region.rkey};
    ibv_send_wr* bad = nullptr;
    require(ibv_post_send(qp, &write, &bad) == 0, "ibv_post_send");
  }
  const Nanos deadline = monotonic_now() + kPatienceMs * kMillisecond;
  while (account.completed != account.posted ||
         account.received != account.posted * (account.posted + 1) / 2) {
    require(monotonic_now() < deadline, "a completion is missing or doubled");
    if (!drain(own) && !drain(shared_)) std::this_thread::yield();
  }
}

void Stress::work(uint32_t worker, uint32_t rounds) {
  for (uint32_t round = worker; round < worker + rounds; ++round) {
    ibv_cq* own = make_cq(kDepth);
    const auto either = [&](int bit) { return (round >> bit & 1) != 0 ? shared_ : own; };
    // A sender that shares nothing gets a lane of its own, and then its CQ serves two.
    ibv_qp* sender = make_end(either(0), own, nullptr);
    ibv_qp* receiver = make_end(own, either(1), srq_);
    join(receiver, sender);
    join(sender, receiver);
    Message target{};
    ibv_mr* region = ibv_reg_mr(pd, &target, sizeof target, kRights);
    require(region != nullptr, "ibv_reg_mr");
    for (uint32_t i = 0; i < kBursts; ++i)
      burst(worker, i % 5 == 0 ? common_ : sender, own, *region);
    require(ibv_resize_cq(shared_, kDepth << round % 2) == 0, "ibv_resize_cq");
    require(ibv_dereg_mr(region) == 0 && ibv_destroy_qp(sender) == 0 &&
                ibv_destroy_qp(receiver) == 0 && ibv_destroy_cq(own) == 0,
            "destroying");
    // Only now: ThreadSanitizer sees no order through a ring that two lanes map apart.
    require(target.serial == accounts_[worker].posted, "the last write did not land");
  }
}

void Stress::await_events(const std::atomic<bool>& is_done) {
  while (!is_done) {
    require(ibv_req_notify_cq(shared_, 0) == 0, "ibv_req_notify_cq");
    while (drain(shared_)) continue;
    ibv_cq* woken = nullptr;
    void* unused = nullptr;
    pollfd entry{channel_->fd, POLLIN};
    if (checked_poll(&entry, 1, 10, sizeof entry) == 1 &&
        ibv_get_cq_event(channel_, &woken, &unused) == 0) {
      ibv_ack_cq_events(woken, 1);
    }
  }
}

void Stress::finish() {
  require(!drain(shared_), "a completion is left over");
  uint64_t total = 0;
  for (const Account& account : accounts_) total += account.completed;
  std::printf("%s messages\n", std::to_string(total).c_str());
}

}  // namespace
}  // namespace uroce::test

int main(int argc, char** argv) {
  using namespace uroce::test;
  const uint32_t rounds = argc > 1 ? std::stoul(argv[1]) : 1;
  Stress stress;
  std::atomic<bool> is_done{false};
  std::thread waiter([&] { stress.await_events(is_done); });
  std::vector<std::thread> workers;
  for (uint32_t worker = 0; worker < kWorkers; ++worker) {
    workers.emplace_back([&, worker] { stress.work(worker, rounds); });
  }
  for (std::thread& worker : workers) worker.join();
  is_done = true;
  waiter.join();
  stress.finish();
}
