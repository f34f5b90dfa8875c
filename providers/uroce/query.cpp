// The attributes of the device and its port. libibverbs reads P_Keys from sysfs.
#include <bit>

#include "common/clock.h"
#include "providers/uroce/driver.h"

namespace uroce::provider {
namespace {

constexpr uint32_t kCapabilities = IBV_DEVICE_CURR_QP_STATE_MOD | IBV_DEVICE_PORT_ACTIVE_EVENT |
                                   IBV_DEVICE_SYS_IMAGE_GUID | IBV_DEVICE_RC_RNR_NAK_GEN |
                                   IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_XRC |
                                   IBV_DEVICE_MEM_MGT_EXTENSIONS | IBV_DEVICE_MEM_WINDOW_TYPE_2B;

constexpr uint32_t kOdpDatagram =
    IBV_ODP_SUPPORT_SEND | IBV_ODP_SUPPORT_RECV | IBV_ODP_SUPPORT_SRQ_RECV;
constexpr uint32_t kOdpUnreliable = kOdpDatagram | IBV_ODP_SUPPORT_WRITE;
constexpr uint32_t kOdpReliable = kOdpUnreliable | IBV_ODP_SUPPORT_READ | IBV_ODP_SUPPORT_ATOMIC |
                                  abi::kOdpFlush | abi::kOdpAtomicWrite;

ibv_device_attr basic_attributes(uint64_t guid) {
  return {
      .fw_ver = UROCE_VERSION,
      .node_guid = htobe64(guid),
      .sys_image_guid = htobe64(guid),
      .max_mr_size = UINT64_MAX,
      .page_size_cap = ~uint64_t{0xfff},
      .vendor_id = device::kVendorId,
      .vendor_part_id = device::kVendorPartId,
      .max_qp = Qp::kLimit,
      .max_qp_wr = device::kMaxQpWr,
      .device_cap_flags = kCapabilities,
      .max_sge = device::kMaxSge,
      .max_sge_rd = device::kMaxSge,
      .max_cq = Cq::kLimit,
      .max_cqe = device::kMaxCqe,
      .max_mr = Mr::kLimit,
      .max_pd = Pd::kLimit,
      .max_qp_rd_atom = device::kMaxRdAtomic,
      .max_res_rd_atom = device::kMaxRdAtomic * Qp::kLimit,
      .max_qp_init_rd_atom = device::kMaxRdAtomic,
      .atomic_cap = IBV_ATOMIC_HCA,
      .max_mw = Mw::kLimit,
      .max_mcast_grp = device::kMaxMulticastGroups,
      .max_mcast_qp_attach = device::kMaxMulticastQps,
      .max_total_mcast_qp_attach = device::kMaxMulticastGroups * device::kMaxMulticastQps,
      .max_ah = Ah::kLimit,
      .max_srq = Srq::kLimit,
      .max_srq_wr = device::kMaxSrqWr,
      .max_srq_sge = device::kMaxSge,
      .max_pkeys = 1,
      .local_ca_ack_delay = 15,
      .phys_port_cnt = 1,
  };
}

int query_device_ex(ibv_context* handle, const ibv_query_device_ex_input* input,
                    ibv_device_attr_ex* out, size_t size) {
  return verb("ibv_query_device", [&] {
    if (input != nullptr) check_flags("comp_mask", input->comp_mask, 0);
    check_range("the size of the attributes", size, sizeof(ibv_device_attr), SIZE_MAX);
    const ibv_device_attr_ex attr{
        .orig_attr = basic_attributes(context_of(handle).guid),
        .odp_caps = {IBV_ODP_SUPPORT | IBV_ODP_SUPPORT_IMPLICIT,
                     {kOdpReliable, kOdpUnreliable, kOdpDatagram}},
        .completion_timestamp_mask = UINT64_MAX,
        .hca_core_clock = kMillisecond,  // in kHz, and it counts nanoseconds
        .device_cap_flags_ex = kCapabilities | abi::kDeviceFlushGlobal | abi::kDeviceAtomicWrite,
        .cq_mod_caps = {UINT16_MAX, UINT16_MAX},
        .max_dm_size = Dm::kTotalSize,
        .xrc_odp_caps = kOdpReliable & ~IBV_ODP_SUPPORT_RECV,
        .phys_port_cnt_ex = 1,
    };
    copy_out(out, size, attr);
  });
}

ibv_mtu mtu_of(uint32_t bytes) { return static_cast<ibv_mtu>(std::bit_width(bytes / 256)); }

int query_port(ibv_context* handle, uint8_t number, ibv_port_attr* attr) {
  enum : uint8_t { kWidth4x = 2, kSpeed25Gbps = 32, kDisabled = 3, kLinkUp = 5 };
  return verb("ibv_query_port", [&] {
    check_range("the port", number, kPortNumber, kPortNumber);
    const Context& context = context_of(handle);
    const device::Port port = context.nic().ports().at(context.port);
    *attr = {
        .state = port.active ? IBV_PORT_ACTIVE : IBV_PORT_DOWN,
        .max_mtu = mtu_of(device::kMaxMtu),
        .active_mtu = mtu_of(port.mtu),
        .gid_tbl_len = static_cast<int>(port.gids.size()),
        .port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
        .max_msg_sz = device::kMaxMessage,
        .pkey_tbl_len = 1,
        .max_vl_num = 1,
        .active_width = kWidth4x,
        .active_speed = kSpeed25Gbps,
        .phys_state = port.active ? kLinkUp : kDisabled,
        .link_layer = IBV_LINK_LAYER_ETHERNET,
        .flags = IBV_QPF_GRH_REQUIRED,
    };
  });
}

int query_rt_values(ibv_context*, ibv_values_ex* values) {
  if ((values->comp_mask & ~IBV_VALUES_MASK_RAW_CLOCK) != 0) {
    return refuse("ibv_query_rt_values_ex", EINVAL, "comp_mask asks for more than the raw clock");
  }
  if (values->comp_mask != 0) values->raw_clock = to_timespec(monotonic_now());
  return 0;
}

}  // namespace

void add_query_ops(abi::Ops& ops) {
  ops.query_device_ex = query_device_ex;
  ops.query_port = query_port;
  ops.query_rt_values = query_rt_values;
}

}  // namespace uroce::provider
