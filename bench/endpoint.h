// One side of a benchmark, on the stock verbs API, and the processes that hold the sides.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <vector>

namespace uroce::bench {

// Ends the process with `what` and errno unless `ok`.
void require(bool ok, const char* what);
double seconds();

// What a peer needs to connect to a QP and use its buffer.
struct Card {
  uint32_t qpn;
  uint32_t rkey;
  uint64_t address;
};

struct Shape {
  uint32_t qps = 1;
  uint32_t depth = 128;  // of each queue
  bool mappable = false;
  bool timestamps = false;
  bool has_channel = false;
  ibv_qp_type type = IBV_QPT_RC;
};

// It lasts until the process ends.
struct Endpoint {
  static constexpr size_t kBufferSize = 1 << 20;
  static constexpr int kGather = 4;

  explicit Endpoint(const Shape& shape);
  Card card(size_t qp) const;
  void connect(size_t qp, const Card& peer) const;
  // Posts it, signalled, to the first QP.
  void post(ibv_send_wr& wr) const {
    ibv_send_wr* bad = nullptr;
    wr.send_flags |= IBV_SEND_SIGNALED;
    require(ibv_post_send(qps[0], &wr, &bad) == 0, "ibv_post_send");
  }
  void post_receive(uint32_t qp, uint32_t length) const;
  // Takes up to 32 completions, and requires them all to be good.
  int poll(ibv_wc* completions) const;
  // The same, counting only the receives.
  ptrdiff_t poll_receives() const;

  ibv_context* context;
  ibv_pd* pd;
  ibv_gid gid;
  ibv_cq_ex* cq_ex;
  ibv_cq* cq;
  char* buffer;
  ibv_mr* mr;
  std::vector<ibv_qp*> qps;
};

ibv_context* open_device();

// Forked processes that share a table of cards.
class Team {
 public:
  Team(uint32_t members, size_t cards_each);
  // Runs `work(rank)` in each member, and returns what rank 0 returned.
  double run(const std::function<double(uint32_t)>& work);
  Card& card(uint32_t rank, size_t index) const { return cards_[rank * cards_each_ + index]; }
  // Sleeps until all have come.
  void meet();
  // For a team of two: connects each QP to the other's.
  void pair_up(uint32_t rank, const Endpoint& own);

 private:
  struct Shared;
  uint32_t members_;
  size_t cards_each_;
  Shared* shared_;
  Card* cards_;
};

// Keeps the calling thread, and those that it starts, on one of the CPUs that it may use.
void pin(uint32_t index);

}  // namespace uroce::bench
