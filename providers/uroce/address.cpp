// Address handles and multicast groups.
#include <algorithm>

#include "providers/uroce/driver.h"

namespace uroce::provider {
namespace {

constexpr uint8_t kServiceLevelMask = 0xf;

ibv_ah* create_ah(ibv_pd* pd, ibv_ah_attr* attr) {
  return make_verb("ibv_create_ah", [&] {
    Context& context = context_of(pd->context);
    auto ah = context.create<Ah>();
    ah->domain.reset(&live<Pd>(pd));
    ah->handle = context.index_of(*ah);
    ah->number = context.nic().create_ah(context.port, ah->domain->number, checked_address(*attr));
    return ah.release();
  });
}

bool is_attached(const Qp& qp, const Gid& group) {
  return std::find(qp.groups.begin(), qp.groups.end(), group) != qp.groups.end();
}

void attach_group(Qp& qp, const Gid& group) {
  if (qp.qp_type != IBV_QPT_UD) fail(EINVAL, "only a UD QP can join a group");
  if (!group.is_multicast()) fail(EINVAL, "{} is not a multicast address", group.text());
  if (is_attached(qp, group)) return;
  Context& context = context_of(qp.context);
  auto& members = context.driver.multicast_qps;
  const auto known = members.find(group);
  if (known == members.end() && members.size() == device::kMaxMulticastGroups) {
    fail(ENOMEM, "the process has reached its limit of {} groups", members.size());
  }
  if (known != members.end() && known->second == device::kMaxMulticastQps) {
    fail(ENOMEM, "the group has reached its limit of {} QPs", known->second);
  }
  context.nic().attach_multicast(*qp.device, group);
  qp.groups.push_back(group);
  ++members[group];
}

int attach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t) {
  return verb("ibv_attach_mcast", [&] { attach_group(live<Qp>(qp), Gid::from_ipv6(gid)); });
}

int detach_mcast(ibv_qp* qp, const ibv_gid* gid, uint16_t) {
  return verb("ibv_detach_mcast", [&] { detach_group(live<Qp>(qp), Gid::from_ipv6(gid)); });
}

}  // namespace

void detach_group(Qp& qp, Gid group) {
  if (!is_attached(qp, group)) fail(EINVAL, "the QP is not attached to {}", group.text());
  Context& context = context_of(qp.context);
  context.nic().detach_multicast(*qp.device, group);
  std::erase(qp.groups, group);
  auto& members = context.driver.multicast_qps;
  if (--members[group] == 0) members.erase(group);
}

ibv_ah_attr checked_address(const ibv_ah_attr& given) {
  check_range("the address's port_num", given.port_num, kPortNumber, kPortNumber);
  ibv_ah_attr address = given;
  address.grh.flow_label &= kFlowLabelMask;
  address.sl &= kServiceLevelMask;
  return address;
}

void retire(Ah& ah) { context_of(ah.context).nic().destroy_ah(ah.number); }

void add_address_ops(abi::Ops& ops) {
  ops.create_ah = create_ah;
  ops.destroy_ah = [](ibv_ah* ah) { return destroy<Ah>("ibv_destroy_ah", ah); };
  ops.attach_mcast = attach_mcast;
  ops.detach_mcast = detach_mcast;
}

}  // namespace uroce::provider
