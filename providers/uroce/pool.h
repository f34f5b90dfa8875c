// Storage for the objects that verbs hand out.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstdint>
#include <deque>
#include <memory>
#include <utility>

#include "common/error.h"

namespace uroce::provider {

struct Object {
  bool alive = false;
  uint32_t users = 0;  // objects that rest on this one
};

// Keeps an object from being destroyed.
template <typename T>
class Use {
 public:
  Use() = default;
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;
  ~Use() { reset(nullptr); }

  T* reset(T* object) {
    if (object != nullptr) ++object->users;
    if (object_ != nullptr) --object_->users;
    return object_ = object;
  }
  T* get() const { return object_; }
  T* operator->() const { return object_; }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  T* object_ = nullptr;
};

// One array, so that an index finds an object at once and a foreign pointer is known by its
// address. Pages cost nothing until they are used. A destroyed object leaves a blank one behind,
// because libibverbs follows its `context` before any op can refuse it.
template <typename T>
class Pool {
  struct Reclaimer {
    Pool* pool;
    void operator()(T* object) const { pool->reclaim(*object); }
  };

 public:
  // An object under construction, which is reclaimed unless it is released.
  using Draft = std::unique_ptr<T, Reclaimer>;

  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    std::destroy_n(slots_, used_);
    std::allocator<T>().deallocate(slots_, kSlots);
  }

  Draft create(ibv_context* context) {
    if (used_ - vacant_.size() == T::kLimit) {
      fail(ENOMEM, "the process has reached its limit of {} {}s", T::kLimit, T::kNoun);
    }
    T* object = nullptr;
    if (vacant_.size() > kQuarantine) {
      object = &renew(slots_[vacant_.front()], context);
      vacant_.pop_front();
    } else {
      object = new (&slots_[used_]) T();
      object->context = context;
      ++used_;
    }
    object->alive = true;
    return Draft(object, {this});
  }

  void reclaim(T& object) {
    renew(object, object.context);
    try {
      vacant_.push_back(index_of(object));
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only the slot is lost
    }
  }

  // Whether `handle` is a live object of `context`.
  bool holds(const ibv_context* context, const typename T::Handle* handle) const {
    const uintptr_t offset =
        reinterpret_cast<uintptr_t>(handle) - reinterpret_cast<uintptr_t>(slots_);
    if (offset >= kSlots * sizeof(T)) return false;
    const T& object = *static_cast<const T*>(handle);
    return object.alive && object.context == context;
  }

  T& get(const ibv_context* context, typename T::Handle* handle) const {
    if (handle == nullptr) fail(EINVAL, "the {} is null", T::kNoun);
    if (!holds(context, handle)) {
      fail(EINVAL, "the {} has been destroyed, or belongs to another context", T::kNoun);
    }
    return *static_cast<T*>(handle);
  }

  T& operator[](uint32_t index) const { return slots_[index]; }
  uint32_t index_of(const T& object) const { return static_cast<uint32_t>(&object - slots_); }

  template <typename Visit>
  void for_each(const ibv_context* context, Visit visit) const {
    for (uint32_t index = 0; index < used_; ++index) {
      if (slots_[index].alive && slots_[index].context == context) visit(slots_[index]);
    }
  }

 private:
  // A destroyed object's address names no other until this many more have been destroyed.
  static constexpr uint32_t kQuarantine = 256;
  static constexpr uint32_t kSlots = T::kLimit + kQuarantine;

  static T& renew(T& object, ibv_context* context) {
    object.~T();
    T& blank = *new (&object) T();
    blank.context = context;
    return blank;
  }

  std::deque<uint32_t> vacant_;
  uint32_t used_ = 0;
  T* const slots_ = std::allocator<T>().allocate(kSlots);
};

}  // namespace uroce::provider
