// Lifetimes, limits and the checks on arguments.
#include <arpa/inet.h>
#include <infiniband/urocedv.h>
#include <net/if.h>
#include <sys/mman.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <map>
#include <span>

#include "tests/provider/fixture.h"

namespace uroce::test {
namespace {

struct Objects : Provider {
  // Makes objects until the device refuses, and counts them.
  template <typename Make>
  static int exhaust(int limit, Make make) {
    int count = 0;
    while (count <= limit && make() != nullptr) ++count;
    EXPECT_EQ(errno, ENOMEM);
    return count;
  }
};

TEST_F(Objects, AttributesSuitRealClients) {
  EXPECT_EQ(limits.node_guid, ibv_get_device_guid(context->device));
  EXPECT_NE(limits.node_guid, 0U);
  EXPECT_GE(limits.max_qp_wr, 4096);
  EXPECT_GE(limits.max_srq_wr, 4096);
  EXPECT_GE(limits.max_cqe, 65536);
  EXPECT_GE(limits.max_sge, 16);
  EXPECT_GE(limits.max_qp_rd_atom, 16);
  EXPECT_EQ(limits.max_qp_rd_atom, limits.max_qp_init_rd_atom);
  EXPECT_EQ(limits.atomic_cap, IBV_ATOMIC_HCA);
  ibv_port_attr port{};
  ASSERT_EQ(ibv_query_port(context, 1, &port), 0);
  ASSERT_GE(port.gid_tbl_len, 2);
  ibv_gid gid{};
  for (int i = 0; i < port.gid_tbl_len; ++i) EXPECT_EQ(ibv_query_gid(context, 1, i, &gid), 0);
  __be16 pkey = 0;
  EXPECT_EQ(ibv_query_pkey(context, 1, 0, &pkey), 0);
  EXPECT_EQ(pkey, 0xffff);
  EXPECT_NE(ibv_query_pkey(context, 1, port.pkey_tbl_len, &pkey), 0);
  EXPECT_EQ(ibv_query_port(context, 2, &port), EINVAL);
}

TEST_F(Objects, GidQueriesAgreeWithSysfs) {
  const auto read = [](const std::string& directory, uint32_t index) {
    std::string line;
    std::getline(std::ifstream("/sys/class/infiniband/uroce0/ports/1/" + directory + "/" +
                               std::to_string(index)),
                 line);
    return line;
  };
  std::array<ibv_gid_entry, 128> table{};
  const ssize_t count = ibv_query_gid_table(context, table.data(), table.size(), 0);
  ASSERT_GE(count, 2);
  for (const ibv_gid_entry& entry : std::span(table).first(count)) {
    ibv_gid_entry alone{};
    ibv_gid listed{};
    ASSERT_EQ(ibv_query_gid_ex(context, 1, entry.gid_index, &alone, 0), 0);
    ASSERT_EQ(inet_pton(AF_INET6, read("gids", entry.gid_index).c_str(), listed.raw), 1);
    EXPECT_EQ(std::memcmp(&alone, &entry, sizeof entry), 0);
    EXPECT_EQ(std::memcmp(&listed, &entry.gid, sizeof listed), 0);
    EXPECT_EQ(entry.ndev_ifindex, if_nametoindex(read("gid_attrs/ndevs", entry.gid_index).c_str()));
    EXPECT_EQ(entry.gid_type, IBV_GID_TYPE_ROCE_V2);
  }
  ibv_gid empty{.raw = {1}};
  EXPECT_EQ(ibv_query_gid(context, 1, count, &empty), 0);
  EXPECT_EQ(empty.raw[0], 0);
  EXPECT_EQ(ibv_query_gid_ex(context, 1, count, table.data(), 0), ENODATA);
  EXPECT_EQ(ibv_query_gid_ex(context, 1, 1000, table.data(), 0), EINVAL);
  EXPECT_EQ(ibv_query_gid_ex(context, 2, 0, table.data(), 0), EINVAL);
  EXPECT_EQ(ibv_query_gid_table(context, table.data(), 1, 0), -EINVAL);
}

TEST_F(Objects, QueriesHonourTheCallersSize) {
  struct {
    ibv_device_attr_ex known;
    uint64_t newer;
  } attr{.known = {.max_dm_size = 1}, .newer = 1};
  const auto query = verbs_get_ctx(context)->query_device_ex;
  ASSERT_EQ(query(context, nullptr, &attr.known, offsetof(ibv_device_attr_ex, max_dm_size)), 0);
  EXPECT_EQ(attr.known.max_dm_size, 1U);
  ASSERT_EQ(query(context, nullptr, &attr.known, sizeof attr), 0);
  EXPECT_GT(attr.known.max_dm_size, 1U);
  EXPECT_EQ(attr.newer, 0U);
}

TEST_F(Objects, InUseIsBusyAndDestroyedIsInvalid) {
  ibv_qp_init_attr init = qp_init(IBV_QPT_UD);
  init.srq = make_srq(4);
  ibv_qp* qp = make_qp(init);
  const ibv_gid group{.raw = {0xff, 0x0e, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff, 239, 1, 2, 3}};
  ASSERT_EQ(ibv_attach_mcast(qp, &group, 0), 0);
  EXPECT_EQ(ibv_destroy_qp(qp), EBUSY);
  EXPECT_EQ(ibv_destroy_srq(init.srq), EBUSY);
  EXPECT_EQ(ibv_destroy_cq(cq), EBUSY);
  EXPECT_EQ(ibv_dealloc_pd(pd), EBUSY);

  for (const int expected : {0, EINVAL}) {
    EXPECT_EQ(ibv_detach_mcast(qp, &group, 0), expected);
    EXPECT_EQ(ibv_destroy_qp(qp), expected);
    EXPECT_EQ(ibv_destroy_srq(init.srq), expected);
    EXPECT_EQ(ibv_destroy_cq(cq), expected);
    EXPECT_EQ(ibv_dereg_mr(mr), expected);
    EXPECT_EQ(ibv_dealloc_pd(pd), expected);
  }
  ibv_wc wc{};
  EXPECT_EQ(send(qp, 1), EINVAL);
  EXPECT_EQ(receive(qp, 1), EINVAL);
  EXPECT_EQ(receive(init.srq, 1), EINVAL);
  EXPECT_EQ(move(qp, IBV_QPS_RESET), EINVAL);
  EXPECT_LT(ibv_poll_cq(cq, 1, &wc), 0);
  EXPECT_EQ(ibv_req_notify_cq(cq, 0), EINVAL);
  EXPECT_EQ(failure(ibv_reg_mr(pd, &wc, sizeof wc, 0)), EINVAL);
}

TEST_F(Objects, AnotherContextsAreInvalid) {
  const Rig other;
  ibv_qp_init_attr init = other.qp_init();
  EXPECT_EQ(failure(ibv_create_qp(pd, &init)), EINVAL);
  ibv_cq stranger = *cq;
  init.send_cq = init.recv_cq = &stranger;
  EXPECT_EQ(failure(ibv_create_qp(pd, &init)), EINVAL);
  EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other.pd, nullptr, 0, 0),
            IBV_REREG_MR_ERR_CMD);
  ibv_comp_channel* channel = ibv_create_comp_channel(other.context);
  EXPECT_EQ(failure(ibv_create_cq(context, 1, nullptr, channel, 0)), EINVAL);
  EXPECT_EQ(ibv_destroy_comp_channel(channel), 0);
}

TEST_F(Objects, AdvertisedCountsAreReachedAndEnforced) {
  ibv_qp_init_attr qp = qp_init();
  ibv_srq_init_attr srq{.attr = {.max_wr = 1, .max_sge = 1}};
  ibv_ah_attr ah = address();
  // The rig has one PD, MR and CQ already.
  EXPECT_EQ(exhaust(limits.max_pd, [&] { return ibv_alloc_pd(context); }), limits.max_pd - 1);
  EXPECT_EQ(exhaust(limits.max_mr, [&] { return ibv_reg_mr(pd, &ah, 1, 0); }), limits.max_mr - 1);
  EXPECT_EQ(exhaust(limits.max_cq, [&] { return ibv_create_cq(context, 1, nullptr, nullptr, 0); }),
            limits.max_cq - 1);
  EXPECT_EQ(exhaust(limits.max_mw, [&] { return ibv_alloc_mw(pd, IBV_MW_TYPE_1); }), limits.max_mw);
  EXPECT_EQ(exhaust(limits.max_ah, [&] { return ibv_create_ah(pd, &ah); }), limits.max_ah);
  EXPECT_EQ(exhaust(limits.max_qp, [&] { return ibv_create_qp(pd, &qp); }), limits.max_qp);
  EXPECT_EQ(exhaust(limits.max_srq, [&] { return ibv_create_srq(pd, &srq); }), limits.max_srq);
  ASSERT_EQ(ibv_dereg_mr(mr), 0);
  EXPECT_EQ(failure(ibv_reg_mr(pd, &ah, 1, 0)), 0);
}

TEST_F(Objects, AdvertisedSizesAreReachedAndEnforced) {
  const auto depth = static_cast<uint32_t>(limits.max_qp_wr);
  const auto entries = static_cast<uint32_t>(limits.max_sge);
  const ibv_qp_cap most{depth, depth, entries, entries, 1024};
  for (const auto member :
       {&ibv_qp_cap::max_send_wr, &ibv_qp_cap::max_recv_wr, &ibv_qp_cap::max_send_sge,
        &ibv_qp_cap::max_recv_sge, &ibv_qp_cap::max_inline_data}) {
    ibv_qp_init_attr init = qp_init();
    init.cap.*member = most.*member;
    EXPECT_EQ(failure(ibv_create_qp(pd, &init)), 0);
    EXPECT_EQ(init.cap.*member, most.*member);
    ++(init.cap.*member);
    EXPECT_EQ(failure(ibv_create_qp(pd, &init)), EINVAL);
  }
  EXPECT_EQ(make_cq(limits.max_cqe)->cqe, limits.max_cqe);
  for (const int bad : {0, -1, limits.max_cqe + 1}) {
    EXPECT_EQ(failure(ibv_create_cq(context, bad, nullptr, nullptr, 0)), EINVAL);
  }
}

TEST_F(Objects, WhatIsOutOfScopeIsUnsupported) {
  ibv_qp_init_attr raw = qp_init(IBV_QPT_RAW_PACKET);
  ibv_srq_init_attr_ex tagged{.attr = {1, 1},
                              .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD,
                              .srq_type = IBV_SRQT_TM,
                              .pd = pd};
  ibv_flow_attr flow{.size = sizeof flow};
  ibv_ece ece{};
  ibv_qp* qp = make_loop();
  EXPECT_EQ(failure(ibv_create_qp(pd, &raw)), EOPNOTSUPP);
  EXPECT_EQ(failure(ibv_create_srq_ex(context, &tagged)), EOPNOTSUPP);
  EXPECT_EQ(failure(ibv_create_flow(qp, &flow)), EOPNOTSUPP);
  EXPECT_EQ(failure(ibv_reg_dmabuf_mr(pd, 0, 1, 0, -1, 0)), EOPNOTSUPP);
  EXPECT_EQ(ibv_query_ece(qp, &ece), EOPNOTSUPP);
  EXPECT_EQ(move(qp, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_ALT_PATH), EOPNOTSUPP);
}

TEST_F(Objects, RegistrationChecksMemoryWithoutTouchingIt) {
  constexpr size_t kSize = 1U << 30;
  const size_t page = getpagesize();
  auto* memory = static_cast<char*>(mmap(nullptr, kSize, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  ASSERT_NE(memory, MAP_FAILED);
  const auto reg = [&](int access) { return failure(ibv_reg_mr(pd, memory, kSize, access)); };
  EXPECT_EQ(reg(IBV_ACCESS_LOCAL_WRITE), 0);
  std::vector<unsigned char> resident(kSize / page);
  ASSERT_EQ(mincore(memory, kSize, resident.data()), 0);
  EXPECT_EQ(resident, std::vector<unsigned char>(resident.size()));

  ASSERT_EQ(mprotect(memory + kSize / 2, page, PROT_READ), 0);
  EXPECT_EQ(reg(IBV_ACCESS_LOCAL_WRITE), EFAULT);
  EXPECT_EQ(reg(IBV_ACCESS_REMOTE_READ), 0);
  ASSERT_EQ(munmap(memory + kSize / 2, page), 0);
  EXPECT_EQ(reg(IBV_ACCESS_REMOTE_READ), EFAULT);
  EXPECT_EQ(reg(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND), 0);
  EXPECT_EQ(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, memory, kSize, 0),
            IBV_REREG_MR_ERR_CMD);
  munmap(memory, kSize);
}

TEST_F(Objects, AdviceFaultsOnDemandPagesIn) {
  const auto page = static_cast<uint32_t>(getpagesize());
  void* memory = mmap(nullptr, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const ibv_mr* lazy = ibv_reg_mr(pd, memory, page, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_ON_DEMAND);
  const auto advise = [&](ibv_sge range) {
    return ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE, IBV_ADVISE_MR_FLAG_FLUSH, &range,
                         1);
  };
  EXPECT_EQ(advise(outbox()), EFAULT);
  EXPECT_EQ(advise({reinterpret_cast<uintptr_t>(memory), page + 1, lazy->lkey}), EFAULT);
  EXPECT_EQ(advise({reinterpret_cast<uintptr_t>(memory), page, lazy->lkey}), 0);
  unsigned char resident = 0;
  ASSERT_EQ(mincore(memory, page, &resident), 0);
  EXPECT_EQ(resident & 1, 1);
  munmap(memory, page);
}

TEST_F(Objects, TheStateTableIsEnforced) {
  ibv_qp* qp = make_qp(qp_init());
  EXPECT_EQ(move(qp, IBV_QPS_RTR, kToRtr), EINVAL);
  EXPECT_EQ(move(qp, IBV_QPS_ERR), EINVAL);
  for (const auto& [state, mask] :
       {std::pair{IBV_QPS_INIT, kToInit}, {IBV_QPS_RTR, kToRtr}, {IBV_QPS_RTS, kToRts}}) {
    for (int bit = IBV_QP_CUR_STATE; bit <= IBV_QP_DEST_QPN; bit <<= 1) {
      if ((mask & bit) == 0) continue;
      EXPECT_EQ(move(qp, state, mask & ~bit), EINVAL) << state << " without " << bit;
    }
    EXPECT_EQ(move(qp, state, mask | IBV_QP_QKEY), EINVAL);
    ASSERT_EQ(move(qp, state, mask), 0);
  }
  EXPECT_EQ(move(qp, IBV_QPS_RTS, IBV_QP_STATE | IBV_QP_CUR_STATE), EINVAL);
  EXPECT_EQ(move(qp, IBV_QPS_RTS, IBV_QP_TIMEOUT), EINVAL);
  EXPECT_EQ(move(qp, IBV_QPS_RTS, IBV_QP_MIN_RNR_TIMER), 0);
  EXPECT_EQ(move(qp, IBV_QPS_INIT, kToInit), EINVAL);
  EXPECT_EQ(move(qp, IBV_QPS_ERR), 0);
  EXPECT_EQ(move(qp, IBV_QPS_RTS), EINVAL);
  EXPECT_EQ(move(qp, IBV_QPS_RESET), 0);
}

TEST_F(Objects, AttributesAreCheckedOrMasked) {
  ibv_qp* qp = make_qp(qp_init());
  ASSERT_EQ(move(qp, IBV_QPS_INIT, kToInit), 0);
  const auto to_rtr = [&](void (*change)(ibv_qp_attr&)) {
    ibv_qp_attr attr = attributes(qp, IBV_QPS_RTR);
    change(attr);
    return ibv_modify_qp(qp, &attr, kToRtr);
  };
  EXPECT_EQ(to_rtr([](ibv_qp_attr& attr) { attr.path_mtu = {}; }), EINVAL);
  EXPECT_EQ(to_rtr([](ibv_qp_attr& attr) { attr.dest_qp_num = 1U << 24; }), EINVAL);
  EXPECT_EQ(to_rtr([](ibv_qp_attr& attr) { attr.min_rnr_timer = 32; }), EINVAL);
  EXPECT_EQ(to_rtr([](ibv_qp_attr& attr) { attr.max_dest_rd_atomic = 255; }), EINVAL);
  EXPECT_EQ(to_rtr([](ibv_qp_attr& attr) { attr.ah_attr.port_num = 2; }), EINVAL);
  ASSERT_EQ(to_rtr([](ibv_qp_attr& attr) { attr.rq_psn = attr.ah_attr.grh.flow_label = ~0U; }), 0);
  ibv_qp_attr attr{};
  ibv_qp_init_attr init{};
  ASSERT_EQ(ibv_query_qp(qp, &attr, IBV_QP_RQ_PSN | IBV_QP_AV, &init), 0);
  EXPECT_EQ(attr.rq_psn, 0xffffffU);
  EXPECT_EQ(attr.ah_attr.grh.flow_label, 0xfffffU);
}

TEST_F(Objects, AParentDomainSuppliesTheRings) {
  using Blocks = std::map<void*, uint64_t>;
  Blocks blocks;
  ibv_td_init_attr td{};
  ibv_parent_domain_init_attr attr{
      .pd = pd,
      .td = ibv_alloc_td(context, &td),
      .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
      .alloc =
          [](ibv_pd*, void* all, size_t size, size_t alignment, uint64_t resource) {
            return static_cast<Blocks*>(all)
                ->emplace(std::aligned_alloc(alignment, size), resource)
                .first->first;
          },
      .free =
          [](ibv_pd*, void* all, void* block, uint64_t resource) {
            EXPECT_EQ(static_cast<Blocks*>(all)->extract(block).mapped(), resource);
            std::free(block);
          },
      .pd_context = &blocks};
  ibv_pd* parent = ibv_alloc_parent_domain(context, &attr);
  ASSERT_NE(parent, nullptr);
  ibv_qp_init_attr init = qp_init();
  ibv_qp* qp = connect(ibv_create_qp(parent, &init));
  urocedv_qp rings{};
  ASSERT_EQ(urocedv_query_qp(qp, &rings, sizeof rings), 0);
  EXPECT_EQ(blocks, (Blocks{{rings.send.entries, UROCEDV_RESOURCE_SEND_QUEUE},
                            {rings.recv.entries, UROCEDV_RESOURCE_RECV_QUEUE}}));

  // The MR belongs to the PD that the parent domain stands for.
  ASSERT_EQ(receive(qp, 1) + send(qp, 2), 0);
  for (const ibv_wc& wc : await(cq, 2)) EXPECT_EQ(wc.status, IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_dealloc_td(attr.td), EBUSY);
  EXPECT_EQ(ibv_destroy_qp(qp), 0);
  EXPECT_TRUE(blocks.empty());
  EXPECT_EQ(ibv_dealloc_pd(parent) + ibv_dealloc_td(attr.td), 0);
}

TEST_F(Objects, DirectBuffersStayWhileRegistered) {
  auto* memory = static_cast<char*>(urocedv_alloc_buf(context, 100));
  ASSERT_NE(memory, nullptr);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(memory) % getpagesize(), 0U);
  ibv_mr* region = ibv_reg_mr(pd, memory, 100, +IBV_ACCESS_LOCAL_WRITE);
  EXPECT_EQ(urocedv_free_buf(context, memory), EBUSY);
  EXPECT_EQ(ibv_dereg_mr(region), 0);
  EXPECT_EQ(urocedv_free_buf(context, memory), 0);
  EXPECT_EQ(urocedv_free_buf(context, memory), EINVAL);
  EXPECT_EQ(failure(urocedv_alloc_buf(context, 0)), EINVAL);
}

TEST_F(Objects, DirectVerbsRefuseAnotherProvider) {
  std::array<ibv_device, 2> device{};  // the library's own part follows the first
  ibv_context stranger{.device = device.data()};
  ibv_cq its_cq{.context = &stranger};
  urocedv_cq ring{};
  EXPECT_FALSE(urocedv_is_supported(device.data()));
  EXPECT_EQ(urocedv_query_cq(&its_cq, &ring, sizeof ring), EOPNOTSUPP);
  EXPECT_EQ(urocedv_query_cq(cq, &ring, sizeof ring - 1), EINVAL);
}

}  // namespace
}  // namespace uroce::test
