// Turns send WQEs into packets, and responses into completions.
#pragma once

#include <string>

#include "device/core/link.h"
#include "device/core/timers.h"
#include "device/transport/work.h"

namespace uroce::device {

class Fabric;

class Requester final : Timer {
 public:
  Requester(Qp& qp, const urocedv_ring& ring) : qp_(qp), ring_(ring) {}

  // Sends what has been posted, as far as the link allows. True if anything moved.
  [[gnu::flatten]] bool run();
  // Sends the next WQE, which has been posted, by short_path.h. False leaves it to run().
  template <typename ShortLink>
  bool send_short(Qp& qp, Fabric& fabric, ShortLink& link);
  uint32_t unsent() const { return posted() - next_; }
  [[gnu::noinline, gnu::flatten]] void on_response(const Arrival& arrival);
  std::byte* foresee(const Packet& packet, uint32_t ahead) const;
  // The link reports that every request before `end` was carried out.
  [[gnu::flatten]] void on_accepted(Psn end);

  void start(Psn first);
  // Completes all that is posted as flushed.
  [[gnu::noinline]] void flush();
  // Forgets all that is in flight.
  void stop();
  void reset();
  // Makes the next WQE look its address handle up again.
  void forget_aim() { aimed_at_ = UINT64_MAX; }
  // In SQD: raises SQ_DRAINED if it was asked for, and all that had begun has completed.
  [[gnu::noinline]] void check_drained();

  Psn next_psn() const { return Psn(high_); }
  bool is_draining() const { return done_ != begun_; }
  uint32_t capacity() const { return ring_.count; }
  uint32_t queued() const { return ring_.count != 0 ? posted() - done_ : 0; }

 private:
  enum class Step : uint8_t { kMoved, kWait, kBlocked };
  enum class Hold : uint8_t {
    kNo,
    kRnrHeard,  // the delay starts at the next exact time
    kRnrDelay,
  };

  uint32_t posted() const { return urocedv_load_acquire(&ring_.doorbell->index); }

  // Sending: requester.cpp.
  Step step(uint32_t end);
  [[gnu::noinline]] Step run_local();
  Step send(const Work& work, Buffers payload);
  bool is_alone(uint32_t end) const { return done_ == begun_ && next_ + 1 == end; }
  [[gnu::noinline, gnu::flatten]] bool try_shortcut();
  inline Packet header(const Work& work, Service service) const;
  Status gather_list(const Work& work, BufferList& buffers) const;
  static inline uint64_t aim_of(const Work& work, Service service);
  bool aim(const Work& work);
  inline bool has_most_unanswered() const;
  uint32_t read_chunk() const;
  void note_sent(uint32_t bytes, uint32_t packets);

  template <typename ShortLink>
  [[gnu::noinline, gnu::flatten]] bool send_short_but_rc(Qp& qp, Fabric& fabric, ShortLink& link);
  template <Service kService, typename ShortLink>
  bool send_short_on(Qp& qp, Fabric& fabric, ShortLink& link);
  template <Service kService, typename ShortLink>
  bool send_short(const Work& work, Qp& qp, Fabric& fabric, ShortLink& link);
  bool gather_several(std::span<const urocedv_data_seg> segments, uint32_t length,
                      std::byte* to) const;
  template <typename ShortLink>
  [[gnu::noinline, gnu::flatten]] bool copy_short(uint32_t opcode, Qp& qp, Fabric& fabric,
                                                  ShortLink& link);
  static inline std::byte* find_single(const Work& work, Pd pd, const KeyTable& keys);
  inline bool gather_short(const Work& work, Pd pd, const KeyTable& keys, std::byte* to) const;

  // Completing: completer.cpp.
  [[gnu::noinline, gnu::flatten]] bool acknowledge(uint32_t end);
  void retire_short(uint32_t most);
  void advance(uint32_t end);
  void note_progress(uint32_t count);
  inline void complete(const Work& work, uint32_t index, Status status);
  inline void retire(const Work& work, Status status = UROCEDV_CQE_SUCCESS);
  void on_answer(const Arrival& arrival);
  [[gnu::noinline]] void on_nak(uint8_t code);
  void resume();
  // Fails the WQE at `next_`, once those before it have completed.
  Step fail_in_order(Status status, const char* cause);
  // Fails the oldest WQE. With no cause, it is worked out from the WQE.
  [[gnu::cold, gnu::noinline]] void fail(Status status, const char* cause);

  // Retrying: retry.cpp.
  void go_back();
  [[gnu::noinline]] void recover();
  void on_rnr(uint8_t timer_code);
  [[gnu::noinline]] void watch();
  void expire() override;
  void probe();
  bool may_probe() const;
  Nanos ack_timeout() const;
  Nanos patience() const;
  void charge_window(uint32_t bytes, uint32_t packets, bool is_new);
  [[gnu::noinline]] void open_window(uint32_t packets);
  void release_window();

  // Causes in words: causes.cpp.
  std::string explain(const Work& work, Status status) const;
  std::string explain_silence() const;

  Qp& qp_;
  const urocedv_ring ring_;

  // Ring indices: done_ <= next_ <= begun_ <= posted().
  uint32_t done_ = 0;
  uint32_t next_ = 0;
  uint32_t begun_ = 0;
  // PSNs, carried on past 24 bits so that they subtract plainly: acked_ <= sent_ <= high_.
  uint32_t acked_ = 0;
  uint32_t sent_ = 0;
  uint32_t high_ = 0;
  uint32_t done_first_ = 0;  // the first PSN of the WQE at done_
  uint32_t next_first_ = 0;  // and at next_
  uint32_t accepted_ = 0;    // how far the peer has got, perhaps past a response still on its way
  uint32_t unanswered_ = 0;  // read and atomic requests in flight
  uint32_t charged_ = 0;     // bytes of the link's window

  Hold hold_ = Hold::kNo;
  bool heard_ = false;       // the peer has accepted something
  bool moved_ = false;       // since the timer was set
  bool recovering_ = false;  // has gone back, and nothing has been acknowledged since
  bool probing_ = false;     // sends one packet, until something is acknowledged
  uint8_t probes_ = 0;
  uint8_t retries_ = 0;
  uint8_t rnr_retries_ = 0;
  uint8_t rnr_code_ = 0;
  Nanos silent_since_ = 0;
  // One round trip is timed at a time.
  Nanos timed_at_ = kNever;
  uint32_t timed_end_ = 0;
  std::optional<Psn> stray_;        // what an ACK or NAK that fits nothing says the peer expects
  uint64_t aimed_at_ = UINT64_MAX;  // the address handle and slot that the link is for
};

}  // namespace uroce::device
