// The kinds of memory region.
#include <sys/mman.h>

#include "tests/verbs/support/fixture.h"

namespace verbs_test {
namespace {

class Region : public VerbsTest {
 protected:
  static constexpr size_t kSize = 64 * kKiB;

  // `mr` covers `memory`, which work requests name as `base`. Uses it as target and as origin.
  void check(const ibv_mr* mr, uint64_t base, Buffer& memory) {
    const Remote remote = exchange({base + 3, mr->rkey});
    for (const uint32_t length : {100, 60000}) {
      if (requester_turn()) {
        qp.run({IBV_WR_RDMA_WRITE, {source.part(0, length)}, remote});
        qp.run({IBV_WR_RDMA_READ, {{base + 3, length, mr->lkey}}, source.remote()});
      }
      meet();
      EXPECT_TRUE(memory.holds_only(3, length)) << length;
      memory.clear();
    }
  }

  void expect_refused(Remote remote) {
    const Qp doomed = connect();
    if (requester_turn())
      doomed.run({IBV_WR_RDMA_WRITE, {source.part(0, 8)}, remote}, IBV_WC_REM_ACCESS_ERR);
    meet();
  }

  const Qp qp = connect();
  Buffer& source = make_source(kSize);
  Buffer& plain = make_memory(kSize);
};

TEST_F(Region, WithAnIova) {
  for (const uint64_t iova : {uint64_t{0}, uint64_t{0xfedc'ba98'7654'3000}}) {
    const ibv_mr* mr = own(ibv_reg_mr_iova(pd, plain.data, kSize, iova, kFullAccess), ibv_dereg_mr);
    check(mr, iova, plain);
    expect_refused(exchange({address_of(plain.data), mr->rkey}));
  }
}

TEST_F(Region, ZeroBased) {
  check(make_mr(plain.data, kSize, kFullAccess | IBV_ACCESS_ZERO_BASED), 0, plain);
}

TEST_F(Region, RelaxedOrdering) {
  check(make_mr(plain.data, kSize, kFullAccess | IBV_ACCESS_RELAXED_ORDERING),
        address_of(plain.data), plain);
}

TEST_F(Region, ReregisteredWithOtherRightsOrPd) {
  ibv_pd* other = own(ibv_alloc_pd(context), ibv_dealloc_pd);
  ibv_mr* mr = make_mr(plain.data, kSize, IBV_ACCESS_LOCAL_WRITE);
  ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0, kFullAccess));
  check(mr, address_of(plain.data), plain);
  ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD, other, nullptr, 0, 0));
  expect_refused(exchange({address_of(plain.data), mr->rkey}));
}

TEST_F(Region, ReregisteredAsZeroBased) {
  ibv_mr* mr = make_mr(plain.data, kSize, kFullAccess);
  ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                  kFullAccess | IBV_ACCESS_ZERO_BASED));
  check(mr, 0, plain);
}

TEST_F(Region, ReregisteredElsewhere) {
  Buffer& elsewhere = make_memory(kSize);
  ibv_mr* mr = make_mr(plain.data, kSize, kFullAccess);
  check(mr, address_of(plain.data), plain);
  ok(ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, nullptr, elsewhere.data, kSize, 0));
  check(mr, address_of(elsewhere.data), elsewhere);
  expect_refused(exchange({address_of(plain.data), mr->rkey}));
}

TEST_F(Region, NullOneReadsAsZerosAndSwallowsWrites) {
  const ibv_mr* null = own(ibv_alloc_null_mr(pd), ibv_dereg_mr);
  const Buffer& sink = make_sink(kSize);
  const ibv_sge nowhere{address_of(plain.data), 40000, null->lkey};
  if (responder_turn()) qp.receive(1, {nowhere, sink.part(0, 100)});
  if (requester_turn()) {
    plain.fill();
    qp.run({IBV_WR_SEND, {source.part(0, 40100)}});
    qp.run({IBV_WR_RDMA_WRITE, {nowhere}, source.remote()});
  }
  if (responder_turn()) {
    qp.recv_cq.expect(1);
    EXPECT_TRUE(sink.holds_only(0, 100, 40000) && plain.is_blank());
    EXPECT_TRUE(source.is_blank(0, 40000) && !source.is_blank(40000, 1));
  }
}

TEST_F(Region, OnDemandNeedsNoMemoryUntilItIsUsed) {
  ok(mprotect(plain.data, kSize, PROT_NONE));
  const ibv_mr* mr = make_mr(plain.data, kSize, kFullAccess | IBV_ACCESS_ON_DEMAND);
  expect_refused(exchange({address_of(plain.data), mr->rkey}));
  ok(mprotect(plain.data, kSize, PROT_READ | PROT_WRITE));
  check(mr, address_of(plain.data), plain);
  ok(madvise(plain.data, kSize, MADV_DONTNEED));
  check(mr, address_of(plain.data), plain);
}

TEST_F(Region, ImplicitOnDemandCoversLaterMappings) {
  const ibv_mr* mr = make_mr(nullptr, SIZE_MAX, kFullAccess | IBV_ACCESS_ON_DEMAND);
  Buffer& later = make_memory(kSize);
  check(mr, address_of(later.data), later);
  expect_refused(exchange({8, mr->rkey}));
}

TEST_F(Region, OfDeviceMemory) {
  ibv_alloc_dm_attr attr{.length = 4096};
  ibv_dm* dm = own(ibv_alloc_dm(context, &attr), ibv_free_dm);
  const ibv_mr* mr =
      own(ibv_reg_dm_mr(pd, dm, 64, 1000, kFullAccess | IBV_ACCESS_ZERO_BASED), ibv_dereg_mr);
  const Buffer& sink = make_sink(kSize);
  const Remote remote = exchange({500, mr->rkey});
  ok(ibv_memcpy_to_dm(dm, 64, source.data, 500));
  meet();
  qp.run({IBV_WR_RDMA_WRITE, {{0, 500, mr->lkey}}, remote});
  meet();
  ok(ibv_memcpy_from_dm(sink.data, dm, 564, 500));
  EXPECT_TRUE(sink.holds_only(0, 500));
  EXPECT_GT(ibv_memcpy_to_dm(dm, 4000, source.data, 97), 0);
  EXPECT_EQ(destroy(dm), EBUSY);
}

}  // namespace
}  // namespace verbs_test
