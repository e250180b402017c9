#pragma once

#include <sys/types.h>

#include <cstdint>
#include <stdexcept>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "support/message.hpp"

namespace peerlane::test {

/// Another process of this program, which runs functions on request and otherwise sits in `read`.
/// It is executed afresh, because a forked child cannot use CUDA.
class Process {
 public:
  /// The argument that makes `main` call `serve`.
  static constexpr std::string_view flag = "--serve-parent";
  static int serve();

  /// What a call throws that gets no answer.
  struct Died : std::runtime_error {
    Died() : std::runtime_error("the far process died") {}
  };

  Process();
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  /// Fails the test unless the process exits cleanly, which is how its sanitizers are heard.
  ~Process();

  /// Runs `work(args...)` over there. What it throws arrives as `std::runtime_error`.
  template <class Work, class... Args>
  auto call(Work /*work*/, const Args&... args) {
    static_assert(std::is_empty_v<Work>, "captures cannot cross to another process: pass arguments");
    using Result = std::invoke_result_t<Work, Args...>;
    const Handler handler = [](Message& request, Message& reply) {
      std::tuple<Args...> taken{request.take<Args>()...};
      static_cast<void>(request);
      if constexpr (std::is_void_v<Result>) {
        std::apply(Work{}, std::move(taken));
      } else {
        reply.put(std::apply(Work{}, std::move(taken)));
      }
    };
    Message request;
    request.put(offset_of(handler));
    (request.put(args), ...);
    Message reply = exchange(request);
    if constexpr (!std::is_void_v<Result>) return reply.take<Result>();
  }

  /// These return once they have taken effect.
  void freeze();
  void thaw();
  void kill();

  bool alive() const { return pid_ != 0; }
  /// It has frozen itself, and has not been thawed since.
  bool has_stopped() const;

 private:
  using Handler = void (*)(Message& request, Message& reply);

  /// Functions lie at other addresses over there, but equally far apart.
  static std::uintptr_t offset_of(Handler handler);
  Message exchange(Message& request) const;

  pid_t pid_ = 0;
  int socket_ = -1;
};

}  // namespace peerlane::test
