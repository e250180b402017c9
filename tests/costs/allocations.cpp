#include "costs/allocations.hpp"

#include <atomic>
#include <new>

namespace {

std::atomic<std::int64_t> count;

}  // namespace

// The linker sends the three forms of `new` here.
extern "C" {

void* __real__Znwm(std::size_t size);
void* __wrap__Znwm(std::size_t size) { return ++count, __real__Znwm(size); }

void* __real__Znam(std::size_t size);
void* __wrap__Znam(std::size_t size) { return ++count, __real__Znam(size); }

void* __real__ZnwmSt11align_val_t(std::size_t size, std::align_val_t alignment);
void* __wrap__ZnwmSt11align_val_t(std::size_t size, std::align_val_t alignment) {
  return ++count, __real__ZnwmSt11align_val_t(size, alignment);
}
}

std::int64_t peerlane::test::allocations() { return count; }
