// One process's end of a case: an open device, and every object made on it.
#pragma once

#include <infiniband/verbs.h>

#include <functional>
#include <list>
#include <vector>

#include "tests/verbs/support/buffer.h"
#include "tests/verbs/support/queues.h"

namespace verbs_test {

struct Settings {
  bool requester = false;
  bool extended = false;  // ibv_wr_* and extended CQs
  bool busy = false;      // an end that waits for the other keeps polling
  int gid_index = 0;
};

constexpr unsigned kRemoteAccess =
    IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned kFullAccess = IBV_ACCESS_LOCAL_WRITE | kRemoteAccess;
constexpr uint32_t kQkey = 0x11223344;

struct QpSpec {
  ibv_qp_type type = IBV_QPT_RC;
  uint32_t depth = 64;
  uint32_t sges = 4;
  uint32_t inline_bytes = 256;
  bool signal_all = false;
  uint64_t more_operations = 0;  // makes the QP an extended one in any run
  ibv_pd* pd = nullptr;
  ibv_srq* srq = nullptr;
  Cq send_cq;  // a CQ that is not given is made
  Cq recv_cq;
};

struct Path {
  ibv_mtu mtu = IBV_MTU_1024;
  uint32_t psn = 0x123456;
  uint8_t timeout = 18;  // a second, for loaded machines
  uint8_t retries = 7;
  uint8_t rnr_retries = 7;
  uint8_t rnr_timer = 12;
  uint8_t rd_atomic = 16;
  unsigned access = kRemoteAccess;
  ibv_qp_state state = IBV_QPS_RTS;  // where to stop
};

class End {
 public:
  explicit End(const Settings& given);
  End(const End&) = delete;
  virtual ~End() = default;

  // Objects are destroyed in reverse order by close(), or early by destroy().
  template <typename T>
  T* own(T* object, int (*destroyer)(T*), Where where = Where()) {
    made(object, where);
    owned_.push_back({object, [=] { return destroyer(object); }, where});
    return object;
  }
  int destroy(const void* object);
  void close();

  ibv_context* open_context();
  Buffer& make_memory(size_t size);
  ibv_mr* make_mr(void* memory, size_t size, unsigned access, Where where = Where());
  Buffer& make_buffer(size_t size, unsigned access = kFullAccess, Where where = Where());
  Cq make_cq(int size = 256, ibv_comp_channel* channel = nullptr, Where where = Where());
  ibv_srq* make_srq(uint32_t depth, uint32_t limit = 0);
  Qp make_qp(QpSpec spec = {}, Where where = Where());
  ibv_ah_attr route_to(const ibv_gid& to) const;
  ibv_ah* make_ah(const ibv_gid& to);

  // Takes a QP on from its present state, with only the attributes that each step requires.
  void bring_up(const Qp& qp, const Path& path = {}, Where where = Where()) const;

  void await(const std::function<bool()>& condition, Where where = Where());
  bool has_event() const;
  void expect_event(ibv_event_type type, const void* object, Where where = Where());

  // Where rxe departs from the specification, a case says what it expects of rxe instead.
  bool is_rxe() const { return limits.vendor_id == 0xffffff; }

  const Settings settings;
  ibv_context* context = nullptr;
  ibv_pd* pd = nullptr;
  ibv_device_attr limits{};
  ibv_gid gid{};
  ibv_gid other_gid{};

 private:
  struct Owned {
    const void* object;
    std::function<int()> destroy;
    Where where;
  };

  virtual bool is_abandoned() const { return false; }

  std::list<Buffer> buffers_;
  std::list<Owned> owned_;
};

}  // namespace verbs_test
