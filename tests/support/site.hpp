#pragma once

#include <any>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "peerlane/peerlane.hpp"
#include "support/arena.hpp"
#include "support/process.hpp"

namespace peerlane::test {

/// One application: a context and some memory.
struct Site {
  explicit Site(Memory memory = Memory::pageable, const Options& options = {}, ArenaSize size = {})
      : context(options), arena(context, memory, size) {}

  Region region(const Selection& selection) { return arena.register_with(context, selection); }
  View view(const Selection& selection) { return apply_steps<View>(region(selection), selection.steps); }
  /// The view as its owner shares it.
  View offer(const Selection& selection) {
    return apply_steps<View>(region(selection), selection.before_sharing());
  }

  Context context;
  Arena arena;
  /// For a far site to keep something from one call to the next.
  std::any kept;
};

enum class Place {
  this_process,
  other_process,  ///< Reused from test to test, since CUDA takes long to start.
  fresh_process,
};

/// A site that the test controls from outside.
class FarSite {
 public:
  explicit FarSite(Place place = Place::other_process, Memory memory = Memory::pageable,
                   const Options& options = {}, ArenaSize size = {});
  FarSite(const FarSite&) = delete;
  FarSite& operator=(const FarSite&) = delete;
  ~FarSite();

  /// Runs `work(site, args...)` where the site is.
  template <class Work, class... Args>
  auto call(Work work, const Args&... args) {
    if (here_) return work(*here_, args...);
    return process_->call([](const Args&... taken) { return Work{}(*served(), taken...); }, args...);
  }

  void fill(std::uint64_t seed);
  Bytes read();
  std::string address();
  std::string share(const Selection& selection, bool writable = true,
                    const std::optional<std::string>& name = {});
  /// Shares a bundle, named as by `numbered`.
  std::string share_bundle(const std::vector<Selection>& selections, bool writable = true);
  bool revoke(const std::string& token_or_name);
  /// Opens a token over there, and reads the view.
  Bytes fetch(const std::string& token);
  /// The next event's data, if it is a notice and comes in time.
  std::optional<std::string> next_notice(Seconds timeout);

  Process& process() { return *process_; }
  /// False if its process was killed.
  bool thaw_if_alive();
  /// Only in `Place::this_process`.
  Site& site() { return *here_; }

  /// Ends the processes that wait to be reused.
  static void end_idle_processes();

 private:
  /// The site of this process, if it is a far one.
  static std::unique_ptr<Site>& served();

  Place place_;
  std::unique_ptr<Site> here_;
  std::unique_ptr<Process> process_;
};

/// The result of `View::read`.
Bytes contents(const View& view);

/// A bundle with the names "0", "1" and so on.
Bundle numbered(const std::vector<View>& views);

}  // namespace peerlane::test
