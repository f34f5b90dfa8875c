// ibv_modify_qp and ibv_query_qp: the specification's state table, and the attributes' ranges.
#include <array>
#include <optional>
#include <string>

#include "providers/uroce/driver.h"

namespace uroce::provider {
namespace {

constexpr uint32_t kRetries = IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
constexpr uint32_t kResponder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
constexpr uint32_t kPath = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
constexpr uint32_t kMigration = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE;
constexpr uint32_t kRights = IBV_QP_QKEY | IBV_QP_ACCESS_FLAGS;

// The attributes that a type of QP has at all.
uint32_t attributes_of(ibv_qp_type type) {
  constexpr uint32_t kCommon = IBV_QP_CUR_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY | IBV_QP_PKEY_INDEX |
                               IBV_QP_PORT | IBV_QP_SQ_PSN;
  constexpr uint32_t kConnected = kCommon | IBV_QP_ACCESS_FLAGS | kPath | kMigration;
  switch (type) {
    case IBV_QPT_UD: return kCommon | IBV_QP_QKEY;
    case IBV_QPT_UC: return kConnected;
    case IBV_QPT_XRC_SEND: return kConnected | IBV_QP_TIMEOUT | kRetries;
    case IBV_QPT_XRC_RECV: return kConnected | IBV_QP_TIMEOUT | kResponder;
    default: return kConnected | IBV_QP_TIMEOUT | kRetries | kResponder;
  }
}

// Each mask applies as far as the type of QP has those attributes.
struct Transition {
  ibv_qp_state from;
  ibv_qp_state to;
  uint32_t required = 0;
  uint32_t optional = 0;
};

constexpr uint32_t kInitial = IBV_QP_PKEY_INDEX | IBV_QP_PORT | kRights;
constexpr uint32_t kRunning = IBV_QP_CUR_STATE | kRights | kMigration | IBV_QP_MIN_RNR_TIMER;
constexpr Transition kTransitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, kInitial},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, kInitial},
    {IBV_QPS_INIT, IBV_QPS_RTR, kPath | kResponder, IBV_QP_PKEY_INDEX | kRights | IBV_QP_ALT_PATH},
    {IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | kRetries, kRunning},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, kRunning},
    {IBV_QPS_RTS, IBV_QPS_SQD, 0, IBV_QP_EN_SQD_ASYNC_NOTIFY},
    {IBV_QPS_SQD, IBV_QPS_SQD, 0,
     kInitial | IBV_QP_AV | IBV_QP_TIMEOUT | kRetries | kResponder | kMigration},
    {IBV_QPS_SQD, IBV_QPS_RTS, 0, kRunning},
    {IBV_QPS_SQE, IBV_QPS_RTS, 0, IBV_QP_CUR_STATE | kRights},
};

std::optional<Transition> find_transition(ibv_qp_state from, ibv_qp_state to) {
  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return {{from, to}};
  for (const Transition& transition : kTransitions) {
    if (transition.from == from && transition.to == to) return transition;
  }
  return std::nullopt;
}

std::string attribute_names(uint32_t mask) {
  constexpr std::array kNames{"STATE",
                              "CUR_STATE",
                              "EN_SQD_ASYNC_NOTIFY",
                              "ACCESS_FLAGS",
                              "PKEY_INDEX",
                              "PORT",
                              "QKEY",
                              "AV",
                              "PATH_MTU",
                              "TIMEOUT",
                              "RETRY_CNT",
                              "RNR_RETRY",
                              "RQ_PSN",
                              "MAX_QP_RD_ATOMIC",
                              "ALT_PATH",
                              "MIN_RNR_TIMER",
                              "SQ_PSN",
                              "MAX_DEST_RD_ATOMIC",
                              "PATH_MIG_STATE",
                              "CAP",
                              "DEST_QPN"};
  std::string names;
  for (size_t bit = 0; bit < 32; ++bit) {
    if ((mask >> bit & 1) == 0) continue;
    if (!names.empty()) names += ", ";
    names +=
        bit < kNames.size() ? fmt::format("IBV_QP_{}", kNames[bit]) : fmt::format("bit {}", bit);
  }
  return names;
}

void check_transition(const Qp& qp, ibv_qp_state from, ibv_qp_state to, uint32_t mask) {
  const auto refuse_move = [&](const std::string& reason) {
    fail(EINVAL, "moving {} QP {:#x} from {} to {} {}", type_name(qp.qp_type), qp.qp_num,
         state_name(from), state_name(to), reason);
  };
  const auto transition = find_transition(from, to);
  if (!transition) return refuse_move("is not a transition that the state table has");
  const uint32_t has = attributes_of(qp.qp_type);
  const uint32_t missing = transition->required & has & ~mask;
  if (missing != 0) refuse_move("also needs " + attribute_names(missing));
  const uint32_t extra =
      mask & ~IBV_QP_STATE & ~((transition->required | transition->optional) & has);
  if (extra != 0) refuse_move("does not take " + attribute_names(extra));
}

void check_ranges(const ibv_qp_attr& attr, uint32_t mask) {
  const auto check = [mask](ibv_qp_attr_mask bit, const char* name, uint32_t value, uint32_t least,
                            uint32_t most) {
    if ((mask & bit) != 0) check_range(name, value, least, most);
  };
  check(IBV_QP_PKEY_INDEX, "pkey_index", attr.pkey_index, 0, 0);
  check(IBV_QP_PORT, "port_num", attr.port_num, kPortNumber, kPortNumber);
  check(IBV_QP_DEST_QPN, "dest_qp_num", attr.dest_qp_num, 0, kMask24);
  check(IBV_QP_TIMEOUT, "timeout", attr.timeout, 0, 31);
  check(IBV_QP_RETRY_CNT, "retry_cnt", attr.retry_cnt, 0, 7);
  check(IBV_QP_RNR_RETRY, "rnr_retry", attr.rnr_retry, 0, 7);
  check(IBV_QP_MIN_RNR_TIMER, "min_rnr_timer", attr.min_rnr_timer, 0, 31);
  check(IBV_QP_MAX_QP_RD_ATOMIC, "max_rd_atomic", attr.max_rd_atomic, 0, device::kMaxRdAtomic);
  check(IBV_QP_MAX_DEST_RD_ATOMIC, "max_dest_rd_atomic", attr.max_dest_rd_atomic, 0,
        device::kMaxRdAtomic);
  if ((mask & IBV_QP_ALT_PATH) != 0 ||
      ((mask & IBV_QP_PATH_MIG_STATE) != 0 && attr.path_mig_state != IBV_MIG_MIGRATED)) {
    fail(EOPNOTSUPP, "there is no automatic path migration");
  }
}

void check_mtu(const Context& context, ibv_mtu mtu) {
  check_range("path_mtu", mtu, IBV_MTU_256, IBV_MTU_4096);
  const uint32_t active = context.nic().ports().at(context.port).mtu;
  const uint32_t bytes = 128U << mtu;
  if (bytes > active)
    fail(EINVAL, "path_mtu is {}, but the port's active MTU is {}", bytes, active);
}

// Only members that the mask names are read: programs leave the others uninitialised.
ibv_qp_attr checked_attributes(const Context& context, const ibv_qp_attr& given, uint32_t mask) {
  check_ranges(given, mask);
  if ((mask & IBV_QP_PATH_MTU) != 0) check_mtu(context, given.path_mtu);
  ibv_qp_attr attr = given;
  if ((mask & IBV_QP_AV) != 0) attr.ah_attr = checked_address(given.ah_attr);
  attr.rq_psn &= kMask24;
  attr.sq_psn &= kMask24;
  return attr;
}

void reset(device::Nic& nic, Qp& qp, ibv_qp_state from, const ibv_qp_attr& attr, int mask) {
  const std::lock_guard no_sends(qp.send.lock);
  const std::lock_guard no_receives(qp.recv.lock);
  nic.modify_qp(*qp.device, from, attr, mask);
  purge_completions(qp);
  qp.send.completed = 0;
  qp.recv.completed = 0;
  if (qp.watch) qp.watch->reset();
}

int modify_qp(ibv_qp* handle, ibv_qp_attr* given, int mask) {
  return verb("ibv_modify_qp", [&] {
    const Context& context = context_of(handle->context);
    device::Nic& nic = context.nic();
    Qp& qp = live<Qp>(handle);
    if ((mask & IBV_QP_RATE_LIMIT) != 0) fail(EOPNOTSUPP, "there is no packet pacing");
    // As on Linux, each half of an XRC connection ignores the other half's attributes.
    if (qp.qp_type == IBV_QPT_XRC_SEND) mask &= ~static_cast<int>(kResponder);
    if (qp.qp_type == IBV_QPT_XRC_RECV) mask &= ~static_cast<int>(kRetries);
    // Another process may have moved an XRC target.
    const ibv_qp_state from = qp.xrcd ? nic.query_qp(*qp.device).qp_state : qp.current_state();
    const ibv_qp_state to = (mask & IBV_QP_STATE) != 0 ? given->qp_state : from;
    check_transition(qp, from, to, mask);
    if ((mask & IBV_QP_CUR_STATE) != 0 && given->cur_qp_state != from) {
      fail(EINVAL, "cur_qp_state is {}, but the QP is in {}", state_name(given->cur_qp_state),
           state_name(from));
    }
    const ibv_qp_attr attr = checked_attributes(context, *given, mask);
    if (to == IBV_QPS_RESET) return reset(nic, qp, from, attr, mask);
    nic.modify_qp(*qp.device, from, attr, mask);
  });
}

int query_qp(ibv_qp* handle, ibv_qp_attr* attr, int, ibv_qp_init_attr* init) {
  return verb("ibv_query_qp", [&] {
    const Qp& qp = live<Qp>(handle);
    *attr = context_of(qp.context).nic().query_qp(*qp.device);
    attr->cap = qp.capabilities();
    *init = {qp.qp_context, qp.send_cq, qp.recv_cq,          qp.srq,
             attr->cap,     qp.qp_type, qp.forced_flags != 0};
  });
}

}  // namespace

const char* state_name(ibv_qp_state state) {
  constexpr std::array kNames{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  return static_cast<size_t>(state) < kNames.size() ? kNames[state] : "an unknown state";
}

const char* type_name(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: return "RC";
    case IBV_QPT_UC: return "UC";
    case IBV_QPT_UD: return "UD";
    case IBV_QPT_XRC_SEND: return "XRC_SEND";
    default: return "XRC_RECV";
  }
}

void add_qp_state_ops(abi::Ops& ops) {
  ops.modify_qp = modify_qp;
  ops.query_qp = query_qp;
}

}  // namespace uroce::provider
