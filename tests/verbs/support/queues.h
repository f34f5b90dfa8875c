// Thin handles on queues. They hide which posting and polling API a run uses.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <optional>
#include <vector>

#include "tests/verbs/support/check.h"
#include "tests/verbs/support/work.h"

namespace verbs_test {

class End;

struct Cq {
  std::optional<ibv_wc> poll() const;
  bool is_empty() const { return !poll(); }
  ibv_wc next(Where where = Where()) const;
  // Gives up unless the next completion has this ID and status.
  ibv_wc expect(uint64_t id, ibv_wc_status status = IBV_WC_SUCCESS, Where where = Where()) const;

  End* end = nullptr;
  ibv_cq* verbs = nullptr;
  ibv_cq_ex* extended = nullptr;
};

struct Qp {
  int try_post(const std::vector<Work>& list, size_t* bad = nullptr) const;
  void post(const Work& work, Where where = Where()) const { ok(try_post({work}), where); }
  // Posts, and waits for a completion with this status.
  ibv_wc run(const Work& work, ibv_wc_status status = IBV_WC_SUCCESS, Where where = Where()) const;

  // These post to the SRQ, if there is one.
  int try_receive(uint64_t id, const std::vector<ibv_sge>& parts = {}) const;
  void receive(uint64_t id, const std::vector<ibv_sge>& parts = {}, Where where = Where()) const {
    ok(try_receive(id, parts), where);
  }

  int try_modify(ibv_qp_attr attr, int mask) const { return ibv_modify_qp(verbs, &attr, mask); }
  void move_to(ibv_qp_state to, Where where = Where()) const {
    ok(try_modify({.qp_state = to}, IBV_QP_STATE), where);
  }
  ibv_qp_attr query() const;
  ibv_qp_state state() const { return query().qp_state; }

  ibv_qp* verbs = nullptr;
  bool extended = false;
  Cq send_cq;
  Cq recv_cq;
  ibv_qp_cap cap{};
  uint32_t other_qpn = 0;
};

int try_receive(ibv_srq* srq, uint64_t id, const std::vector<ibv_sge>& parts = {});

}  // namespace verbs_test
