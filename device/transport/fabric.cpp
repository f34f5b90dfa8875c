#include "device/transport/fabric.h"

#include "device/transport/qp.h"

namespace uroce::device {

void Fabric::queue_responder(Qp& qp) { responding_.push_back(qp.responder_place); }

void Fabric::queue_requester(Qp& qp, bool was_first) {
  if (was_first) {
    qp.link->waiting.push_front(qp.requester_place);
  } else {
    qp.link->waiting.push_back(qp.requester_place);
  }
  congested_.push_back(qp.link->place);
}

bool Fabric::run_waiters() {
  bool sent = false;
  // Responses go first: they are what frees the other side's window.
  responding_.drain([&](Qp& qp) { sent |= qp.responder.respond(); });
  if (sent) responding_.rotate();
  congested_.drain([&](Link& link) {
    std::shared_ptr<Link> keep;
    // Stops at the first QP that is blocked, so the cost does not grow with those behind it.
    while (!link.waiting.empty()) {
      Qp& qp = link.waiting.pop_front();
      // A QP that aims elsewhere may drop the last reference.
      if (qp.service >= Service::kUd) keep = link.shared_from_this();
      sent |= qp.requester.run();
      if (qp.requester_place.is_queued() && qp.link.get() == &link) break;
    }
  });
  return sent;
}

void Fabric::complete_any(Qp& qp, Cq& cq, Completion completion) {
  ++completions;
  if (holding_) return held_.push_back({&qp, &cq, completion});
  if (!cq.push(completion, qp.number, timers)) {
    qp.doom("its CQ has overrun: make the CQ larger, or poll it sooner");
  }
}

void Fabric::release_completions() {
  holding_ = false;
  for (const Held& held : held_) complete(*held.qp, *held.cq, held.completion);
  held_.clear();
}

}  // namespace uroce::device
