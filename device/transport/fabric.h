// All that the QPs of one lane share, and what they need from it. Nothing in device/transport makes
// a system call or reads a clock, so a simulator can stand in for the lane.
#pragma once

#include <string>
#include <vector>

#include "device/core/counters.h"
#include "device/core/cq.h"
#include "device/core/keys.h"
#include "device/core/link.h"
#include "device/core/list.h"
#include "device/core/timers.h"
#include "device/transport/grh.h"

namespace uroce::device {

class Fabric {
 public:
  Fabric(KeyTable& table, Counters& totals, bool explains)
      : keys(table), counters(totals), explain(explains) {}
  virtual ~Fabric() = default;

  // Points a UD QP's link and route at `target` by way of an address handle, or an XRC QP's link
  // at the lane of the SRQ `target`. False if there is no such handle.
  virtual bool aim(Qp& qp, uint32_t ah, Qpn target) = 0;
  virtual void state_changed(Qp& qp) = 0;
  // Shows the cause of an error to the user. Called only if `explain`.
  virtual void report(const std::string& cause) = 0;

  // Lets the QPs that were waiting send. True if any did.
  bool run() { return has_waiters() && run_waiters(); }
  bool has_waiters() const { return !responding_.empty() || !congested_.empty(); }
  void queue_responder(Qp& qp);
  // `was_first` keeps a QP that could send nothing at the head of its link's queue.
  void queue_requester(Qp& qp, bool was_first = false);

  // While completions are held, no other thread can see one, and exit, before its ACK has left.
  class Hold {
   public:
    explicit Hold(Fabric& fabric) : fabric_(fabric) { fabric.holding_ = true; }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold() { fabric_.release_completions(); }

   private:
    Fabric& fabric_;
  };
  bool holds_completions() const { return !held_.empty(); }
  void release_completions();
  inline void complete(Qp& qp, Cq& cq, const Completion& completion);
  // Whether that would do no more than write the CQE, which is all that the second does.
  bool can_complete_quietly(const Cq& cq) const { return !holding_ && cq.is_quiet(); }
  inline void complete_quietly(Qp& qp, Cq& cq, const Completion& completion);

  KeyTable& keys;
  Counters& counters;
  const bool explain;
  uint32_t completions = 0;       // ever made
  uint32_t passive_requests = 0;  // ever served with no completion
  Timers timers;
  Grh grh;

 private:
  struct Held {
    Qp* qp;
    Cq* cq;
    Completion completion;
  };

  bool run_waiters();
  [[gnu::noinline]] void complete_any(Qp& qp, Cq& cq, Completion completion);

  List<Qp> responding_;
  List<Link> congested_;
  bool holding_ = false;
  std::vector<Held> held_;
};

}  // namespace uroce::device
