// Why a send WQE failed, in words, for --explain.
#include <fmt/core.h>

#include "device/transport/qp.h"

namespace uroce::device {

std::string Requester::explain(const Work& work, Status status) const {
  switch (status) {
    case UROCEDV_CQE_LOC_PROT_ERR: {
      BufferList unused;
      const KeyTable& keys = qp_.fabric.keys;
      const auto* refused =
          resolve(keys, qp_.pd, work.rights(), work.segments(), unused.data()).refused;
      return refused != nullptr
                 ? keys.explain(access_of(*refused, qp_.pd, work.rights()))
                 : "its buffer is registered, but no longer mapped with those rights";
    }
    case UROCEDV_CQE_LOC_LEN_ERR:
      return qp_.service == Service::kUd && work.length > qp_.mtu
                 ? fmt::format("a datagram holds at most the MTU, {} bytes", qp_.mtu)
                 : "the length is not its segments' sum, or is one that the opcode does not allow";
    case UROCEDV_CQE_REM_ACCESS_ERR:
      return fmt::format("the peer refused key {:#x} at {:#x}; --explain there says why",
                         urocedv_from_le32(work.wqe.key), urocedv_from_le64(work.wqe.remote_addr));
    case UROCEDV_CQE_REM_INV_REQ_ERR:
      return "the peer found it invalid: its receive is too short, its QP lacks the access flag, "
             "an atomic is misaligned, or the path MTUs differ; --explain there says which";
    case UROCEDV_CQE_REM_OP_ERR: return "the peer's receive has a bad buffer";
    case UROCEDV_CQE_RNR_RETRY_EXC_ERR:
      return fmt::format("the peer had no receive posted, and rnr_retry is {}", qp_.attr.rnr_retry);
    case UROCEDV_CQE_RETRY_EXC_ERR: return "retries ran out: " + explain_silence();
    default: return "the WQE is malformed";
  }
}

std::string Requester::explain_silence() const {
  const std::string peer =
      fmt::format("the peer's QP {:#x} at {} ", raw(qp_.peer), qp_.route.destination.text());
  if (qp_.port_is_down) return "the port is down";
  if (stray_ && !heard_) {
    return peer + fmt::format("expects PSN {:#x}, but this QP sends PSN {:#x}", stray_->value(),
                              Psn(acked_).value());
  }
  if (qp_.service != Service::kRc || !qp_.link->is_local) {
    return peer + "does not answer; check that it is in RTR, and its address and number";
  }
  // A process that has yet to answer our greeting has shown nothing of its QPs.
  const auto known = qp_.link->look_up(qp_.peer);
  const std::string stopped = peer + "does not answer; its process may be stopped";
  if (!known) return stopped;
  if (!known->exists) return peer + "does not exist: it is destroyed, or its process has ended";
  if (known->state == IBV_QPS_RESET) return peer + "is in RESET";
  if (known->state == IBV_QPS_INIT) return peer + "is still in INIT";
  if (known->state == IBV_QPS_ERR) return peer + "is in ERR";
  if (known->peer != qp_.number) {
    return peer + fmt::format("is connected to QP {:#x}, not to this one", raw(known->peer));
  }
  return stopped;
}

}  // namespace uroce::device
