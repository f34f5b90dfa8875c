// Carries out requests in order, and answers them.
#pragma once

#include <array>

#include "device/core/cq.h"
#include "device/core/link.h"
#include "device/core/receive_queue.h"
#include "device/transport/work.h"

namespace uroce::device {

class Fabric;

class Responder {
 public:
  Responder(Qp& qp, const QpInit& init) : own(init.recv_ring, init.pd, init.queue), qp_(qp) {}

  [[gnu::noinline, gnu::flatten]] Verdict on_request(const Arrival& arrival);
  // For an RC or UC send or write that needs no ACK packet: see short_path.h. False leaves it to
  // Qp::deliver, and the path is closed until a request that came that way has left nothing over.
  inline bool take_short(Qp& qp, Fabric& fabric, const Packet& packet, const std::byte* payload);
  void close_short_path() { short_source_ = kNoQpn; }
  [[gnu::noinline, gnu::flatten]] Verdict on_datagram(const Arrival& arrival);
  Foresight foresee(const Packet& packet, uint32_t ahead);
  // Sends what it owes, as far as the link allows. True if anything left.
  [[gnu::noinline, gnu::flatten]] bool respond();

  // Completes the receive being filled, and all that are posted, as flushed.
  void flush();
  // Sends the last ACK, gives back an SRQ's WQE, and forgets the rest.
  void stop();

  bool is_in_message() const { return in_message_; }
  const ReceiveQueue& receive_queue() const;

  ReceiveQueue own;  // empty with an SRQ
  Psn expected;
  uint32_t msn = 0;

 private:
  // The outcome of a request that is in sequence.
  enum class Outcome : uint8_t { kDone, kNoReceive, kInvalid, kAccessError, kTooLong, kBadReceive };
  // A read, atomic or flush that is still to be answered.
  struct Answer {
    Operation operation{};  // of the response
    bool is_repeat = false;
    bool started = false;
    Psn psn;
    Key key{};
    Pd pd = 0;
    uint32_t remaining = 0;
    uint64_t value = 0;  // a read's next address, or an atomic's original
  };
  struct SavedAtomic {
    Psn psn;
    bool is_valid = false;
    uint64_t original = 0;
  };

  // Sequence and errors: responder.cpp.
  Verdict accept(const Arrival& arrival);
  [[gnu::noinline]] Verdict on_unexpected(const Packet& packet);
  [[gnu::noinline]] Verdict refuse(const Arrival& arrival, Outcome outcome);
  Outcome check_form(const Packet& packet);
  // Each tells --explain the cause, and passes the outcome on.
  [[gnu::cold, gnu::noinline]] Outcome because(Outcome outcome, const char* cause);
  [[gnu::cold, gnu::noinline]] Outcome denied(const Access& access,
                                              Outcome outcome = Outcome::kAccessError);
  [[gnu::cold, gnu::noinline]] Outcome too_long(uint64_t needed, uint64_t room);

  // The operations: execute.cpp.
  Outcome execute(const Arrival& arrival);
  Outcome execute_send(const Arrival& arrival);
  Outcome execute_write(const Arrival& arrival);
  [[gnu::noinline]] Outcome execute_read(const Packet& packet);
  [[gnu::noinline]] Outcome execute_atomic(const Arrival& arrival);
  [[gnu::noinline]] Outcome execute_flush(const Packet& packet);
  // Copies `header`, then the payload, to the receive, or nothing if they do not both fit.
  Outcome fill(std::span<const std::byte> header, const Arrival& arrival);
  bool has_qp_right(uint32_t right);
  inline Access remote_access(const Packet& packet, uint64_t length, uint32_t rights) const;
  bool take_receive();
  void complete_receive(Completion completion);
  void complete_message(const Packet& packet, uint32_t opcode, uint32_t control = 0,
                        uint32_t source = 0);
  void fail_receive(Status status);

  // Where a short send or write goes, or null.
  inline std::byte* place_of(const urocedv_recv_wqe& wqe, const KeyTable& keys,
                             uint32_t length) const;
  inline std::byte* place_of(const Packet& write, const KeyTable& keys) const;

  // Answering: answers.cpp.
  Answer& answer(uint32_t position) { return answers_[(first_answer_ + position) % kMaxRdAtomic]; }
  Answer read_answer(const Packet& packet) const;
  Access read_access(const Answer& read) const;
  std::optional<Answer> repeat_of(const Packet& packet) const;
  bool make_room_for_answer();
  void queue_answer(const Answer& next);
  void answer_again(const Packet& packet);
  void owe(uint8_t code);
  Sent send_answer(uint32_t& budget);
  void drop_first_answer();
  [[gnu::noinline]] bool fail_first_answer();
  Packet response(Operation operation, Psn psn, uint8_t code = syndrome::kAck) const;

  Qp& qp_;
  ReceiveQueue* short_queue_ = nullptr;
  Qpn short_source_ = kNoQpn;

  // The message in progress.
  bool in_message_ = false;
  Operation operation_{};
  bool has_receive_ = false;
  bool nak_sent_ = false;  // and the expected packet has not come since
  bool owes_ = false;      // an ACK or NAK, after the answers
  uint8_t owed_code_ = 0;
  uint32_t received_ = 0;
  Receive receive_;
  Access write_{};

  uint32_t first_answer_ = 0;
  uint32_t answer_count_ = 0;
  uint32_t atomics_saved_ = 0;
  std::array<Answer, kMaxRdAtomic> answers_;
  std::array<SavedAtomic, kMaxRdAtomic> saved_;
};

}  // namespace uroce::device
