#include "bench/run.hpp"

#include <fmt/core.h>

#include <future>
#include <memory>

#include "bench/remote_side.hpp"
#include "bench/report.hpp"
#include "bench/second_process.hpp"
#include "peerlane/error.hpp"

namespace peerlane::cli {
namespace {

/// Unless asked otherwise, a GPU has memory as engines allocate it, and the host has memory made for sharing.
Place place_on(Device device, Device other, std::optional<Memory> asked) {
  if (device.is_cuda()) return {device, asked && !only_on_host(*asked) ? *asked : Memory::ordinary};
  return {device, asked && !only_on_gpu(*asked) ? *asked : Memory::allocate, other.index()};
}

Testbed survey(const BenchSettings& settings, Side& far) {
  // At once, since starting CUDA takes each process a while.
  std::future<Machine> far_machine = std::async(std::launch::async, [&] {
    return far.describe(settings.far_device ? settings.far_device : settings.device);
  });
  Testbed testbed;
  testbed.near_machine = describe_machine(settings.device);
  testbed.far_machine = far_machine.get();
  const Device near_device = testbed.near_machine.device;
  const Device far_device = testbed.far_machine.device;
  testbed.near = place_on(near_device, far_device, settings.memory);
  testbed.far = place_on(far_device, near_device, settings.memory);
  testbed.busy_owner = settings.busy_owner;
  if (settings.local) testbed.arrangement = Testbed::Arrangement::one_process;
  if (settings.connect) testbed.arrangement = Testbed::Arrangement::joined;
  // The ceiling will need a context on that GPU, and having one decides the lane.
  if (!settings.connect && far_device != near_device) describe_machine(far_device);
  return testbed;
}

std::vector<Workload> workloads_of(const BenchSettings& settings) {
  std::vector<Workload> workloads;
  for (const std::string& name : settings.workloads) {
    const Workload workload{name};
    if (workload.kind() != Workload::Kind::contiguous) {
      workloads.push_back(workload);
      continue;
    }
    for (const std::uint64_t size : settings.sizes) workloads.push_back({name, size});
  }
  return workloads;
}

/// Assumes the worst: that both pools and the buffers of the ceiling share one memory.
bool fits(const Workload& workload, const Testbed& testbed, std::optional<std::uint64_t> max_memory) {
  const std::uint64_t buffers = workload.nbytes() * (testbed.busy_owner ? 4 : 2);
  const std::uint64_t total =
      workload.pool_bytes(Role::source) + workload.pool_bytes(Role::destination) + buffers;
  const auto has_room = [&](const Machine& machine) {
    const auto usable = [](std::uint64_t free) { return free - free / 5; };
    return total <= usable(machine.free_device_bytes) && buffers <= usable(machine.free_host_bytes);
  };
  return total <= max_memory.value_or(total) && has_room(testbed.near_machine) &&
         has_room(testbed.far_machine);
}

std::optional<Workload> fit(Workload workload, const Testbed& testbed, const BenchSettings& settings,
                            Report& report) {
  constexpr std::int64_t most_shrink = 1024;
  const std::string full_size = format_bytes(workload.nbytes());
  for (; workload.shrink <= most_shrink; workload.shrink *= 2) {
    if (!fits(workload, testbed, settings.max_memory)) continue;
    if (workload.shrink > 1) {
      report.note(fmt::format("{} was shrunk from {} to {}, for lack of memory", workload.name, full_size,
                              format_bytes(workload.nbytes())));
    }
    return workload;
  }
  report.note(fmt::format("{} was skipped, for lack of memory", workload.name));
  return std::nullopt;
}

void measure_all(const BenchSettings& settings, Side& far) {
  const Testbed testbed = survey(settings, far);
  const std::unique_ptr<Report> report =
      settings.json ? make_json_report(testbed) : make_table_report(testbed);
  Progress progress(settings.quiet);
  Bench bench(far, testbed, settings.method, progress);
  bool measured = false;
  const auto add = [&](const auto& result) {
    progress.clear();
    report->add(result);
    measured = true;
  };

  const std::vector<Workload> workloads = workloads_of(settings);
  for (std::size_t i = 0; i < workloads.size(); ++i) {
    const std::optional<Workload> workload = fit(workloads[i], testbed, settings, *report);
    if (!workload) continue;
    progress.task(fmt::format("[{}/{}] {}", i + 1, workloads.size(), workload->name));
    if (workload->name == setup_workload) {
      add(bench.measure_setup(*workload));
    } else {
      bench.measure_copies(*workload, settings.ops, add);
    }
  }
  progress.clear();
  report->finish();
  if (!measured) throw Error("there is too little memory for any workload; try 'contiguous --size 1MiB'");
}

}  // namespace

void run_bench(const BenchSettings& settings) {
  if (settings.local) {
    LocalSide far;
    measure_all(settings, far);
  } else if (settings.connect) {
    measure_all(settings, *connect_to_side(*settings.connect));
  } else {
    const SecondProcess second({"bench", "--listen", "local", "--quiet"});
    measure_all(settings, *connect_to_side(second.read_address()));
  }
}

}  // namespace peerlane::cli
