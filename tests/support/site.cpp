#include "support/site.hpp"

#include <gtest/gtest.h>

#include <utility>

#include "support/expect.hpp"

namespace peerlane::test {
namespace {

std::vector<std::unique_ptr<Process>> idle_processes;

std::unique_ptr<Process> process_for(Place place) {
  if (place == Place::fresh_process || idle_processes.empty()) return std::make_unique<Process>();
  std::unique_ptr<Process> process = std::move(idle_processes.back());
  idle_processes.pop_back();
  return process;
}

}  // namespace

FarSite::FarSite(Place place, Memory memory, const Options& options, ArenaSize size) : place_(place) {
  if (place == Place::this_process) {
    here_ = std::make_unique<Site>(memory, options, size);
    return;
  }
  process_ = process_for(place);
  process_->call([](const auto&... arguments) { served() = std::make_unique<Site>(arguments...); }, memory,
                 options, size);
}

FarSite::~FarSite() {
  if (!process_ || !process_->alive()) return;
  try {
    process_->thaw();
    process_->call([] { served().reset(); });
    if (place_ == Place::other_process) idle_processes.push_back(std::move(process_));
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
}

bool FarSite::thaw_if_alive() {
  if (here_) return true;
  process_->thaw();
  return process_->alive();
}

void FarSite::end_idle_processes() { idle_processes.clear(); }

std::unique_ptr<Site>& FarSite::served() {
  static std::unique_ptr<Site> site;
  return site;
}

void FarSite::fill(std::uint64_t seed) {
  call([](Site& site, std::uint64_t value) { site.arena.fill(value); }, seed);
}

Bytes FarSite::read() {
  return call([](Site& site) { return site.arena.read(); });
}

std::string FarSite::address() {
  return call([](Site& site) { return site.context.address(); });
}

std::string FarSite::share(const Selection& selection, bool writable,
                           const std::optional<std::string>& name) {
  return call(
      [](Site& site, const Selection& offered, bool may_write, const std::optional<std::string>& as) {
        return site.offer(offered).share({.writable = may_write, .name = as});
      },
      selection, writable, name);
}

std::string FarSite::share_bundle(const std::vector<Selection>& selections, bool writable) {
  return call(
      [](Site& site, const std::vector<Selection>& offered, bool may_write) {
        std::vector<View> views;
        views.reserve(offered.size());
        for (const Selection& selection : offered) views.push_back(site.offer(selection));
        return numbered(views).share({.writable = may_write});
      },
      selections, writable);
}

bool FarSite::revoke(const std::string& token_or_name) {
  return call([](Site& site, const std::string& share) { return site.context.revoke(share); }, token_or_name);
}

Bytes FarSite::fetch(const std::string& token) {
  return call(
      [](Site& site, const std::string& share) { return contents(site.context.open(share, patience)); },
      token);
}

std::optional<std::string> FarSite::next_notice(Seconds timeout) {
  return call(
      [](Site& site, Seconds limit) -> std::optional<std::string> {
        const std::optional<Event> event = site.context.next_event(limit);
        if (!event || event->kind != Event::Kind::notice) return std::nullopt;
        return event->data;
      },
      timeout);
}

Bytes contents(const View& view) {
  Bytes bytes(view.nbytes());
  view.read(std::as_writable_bytes(std::span(bytes)));
  return bytes;
}

Bundle numbered(const std::vector<View>& views) {
  std::vector<Bundle::Entry> entries;
  entries.reserve(views.size());
  for (const View& view : views) entries.emplace_back(std::to_string(entries.size()), view);
  return Bundle(std::move(entries));
}

}  // namespace peerlane::test
