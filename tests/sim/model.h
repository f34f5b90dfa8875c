// What the requests of one QP must do to its peer's memory, and to both ends' completions.
#pragma once

#include <deque>

#include "tests/sim/network.h"

namespace uroce::sim {

// Every message is a stretch of these bytes.
std::span<const std::byte> noise();

enum class Flaw : uint8_t { kNone, kLocalKey, kRemoteKey };

struct Request {
  urocedv_wqe_opcode opcode = UROCEDV_WQE_SEND;
  uint32_t length = 8;
  uint32_t offset = 0;  // in the peer's area
  uint32_t source = 0;  // in noise()
  uint32_t cut = 0;     // where its two segments meet
  bool is_signaled = true;
  bool is_fenced = false;
  bool is_inline = false;
  bool uses_window = false;
  bool compares_equal = true;
  Flaw flaw = Flaw::kNone;

  bool is_write() const { return opcode <= UROCEDV_WQE_WRITE_IMM; }
  bool is_atomic() const {
    return opcode == UROCEDV_WQE_CMP_SWAP || opcode == UROCEDV_WQE_FETCH_ADD;
  }
  bool has_immediate() const {
    return opcode == UROCEDV_WQE_WRITE_IMM || opcode == UROCEDV_WQE_SEND_IMM ||
           opcode == UROCEDV_WQE_SEND_INV;
  }
  bool consumes_receive() const { return opcode == UROCEDV_WQE_SEND || has_immediate(); }
};

// An End with memory for its peer to reach, by a region's key or a type 2 window's.
struct Party : End {
  enum class Binding : uint8_t { kFree, kChanging, kBound, kInUse };

  Party(Node& owner, uint32_t pair, const Settings& chosen);
  void post_receive(uint32_t cut = 0);
  // Makes the region's key good, and leaves the window unbound.
  void renew_keys();
  // Only while the window is free.
  void deregister();

  Bytes area;
  const Key any_memory;
  const Key region;
  Key window;
  Binding binding = Binding::kFree;
  bool is_registered = false;
  bool was_stopped = false;  // by the application
};

// Each check throws if the device has done wrong.
class Model {
 public:
  Model(const Network& network, Party& from, Party& to);

  // Writes the WQE and its doorbell record.
  void post(const Request& request);
  uint32_t room() const { return End::kSendDepth - (posted() - completed_); }
  // Nothing that is posted from now on may begin, until it is allowed again.
  void hold_back() { limit_ = posted(); }
  void allow() { limit_ = UINT32_MAX; }

  void on_send_completion(const Cqe& cqe);
  // Called before the peer takes another packet.
  void on_receive_completion(const Cqe& cqe);
  void check_memory();
  // The sender has nothing left in its queue.
  void check_finished();

  uint32_t messages_received = 0;
  Status first_error = UROCEDV_CQE_SUCCESS;

 private:
  struct Record : Request {
    Nanos posted_at = 0;
    uint32_t immediate = 0;
    Bytes effect;    // on the peer's area, at `offset`
    Bytes expected;  // what a read or atomic finds there
    Bytes result;
    bool was_received = false;
  };

  uint32_t posted() const { return static_cast<uint32_t>(records_.size()); }
  std::span<const std::byte> payload(const Request& request) const;
  urocedv_atomic_seg plan(Record& record);
  void write_wqe(const Record& record, const urocedv_atomic_seg& operands);

  void execute_next();
  bool is_within_next() const;
  void check_success(uint32_t index);
  void check_read(uint32_t index) const;
  bool is_excused(const Record& record, Status status) const;
  bool matches(const Record& record, const Cqe& cqe, const Bytes& buffer) const;

  const Network& network_;
  Party& from_;
  Party& to_;
  const Settings& settings_;
  std::deque<Record> records_;
  Bytes planned_;                // the peer's area after all that is posted
  Bytes image_;                  // and after the first `executed_`
  std::optional<Bytes> frozen_;  // and when the peer went down, or deregistered it
  uint32_t executed_ = 0;        // at least this many
  uint32_t completed_ = 0;
  uint32_t next_message_ = 0;
  uint32_t limit_ = UINT32_MAX;
  uint32_t first_flaw_ = UINT32_MAX;
};

}  // namespace uroce::sim
