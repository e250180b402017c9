#include "bench/matrix.hpp"

#include <fmt/core.h>

#include <functional>
#include <vector>

#include "cuda/gpu.hpp"
#include "json.hpp"
#include "peerlane/error.hpp"
#include "peerlane/peer_access.hpp"
#include "peerlane/topology.hpp"
#include "progress.hpp"
#include "terminal.hpp"
#include "topo/words.hpp"
#include "units.hpp"

namespace peerlane::cli {
namespace {

/// Raised when a field goes or changes its meaning.
constexpr int format_version = 1;
constexpr std::uint64_t latency_bytes = 8;
constexpr int latency_repeats = 101;

struct PairResult {
  Measurement one_way;
  Measurement both_ways;
  Measurement small;

  Seconds latency() const { return Seconds(static_cast<double>(small.nbytes) / (small.gb_per_s * 1e9)); }
};

struct Matrix {
  /// As the topology names them, in the order of "cuda:N".
  std::vector<std::string> ids;
  /// By source, and then by destination.
  std::vector<std::vector<PairResult>> results;
};

PairResult measure_pair(int src, int dst, const MatrixSettings& settings) {
  MeasureOptions options;
  options.size = settings.nbytes.value_or(options.size);
  options.repeats = settings.repeat.value_or(options.repeats);
  PairResult result;
  result.one_way = measure_bandwidth(src, dst, options);
  options.both_ways = true;
  result.both_ways = measure_bandwidth(src, dst, options);
  result.small = measure_bandwidth(
      src, dst, {.size = latency_bytes, .repeats = settings.repeat.value_or(latency_repeats)});
  return result;
}

Matrix measure_all(const Topology& topology, const MatrixSettings& settings) {
  const int gpus = gpu_count();
  Matrix matrix;
  for (int index = 0; index < gpus; ++index) {
    const std::string name = to_string(Device::cuda(index));
    matrix.ids.push_back(topology.find_gpu(name) != nullptr ? topology.device(name).id : name);
    // Only a GPU with a context relays, and the first pairs should have the same choice as the last.
    const cuda::OnGpu context(index);
  }
  Progress progress(settings.quiet);
  for (int src = 0; src < gpus; ++src) {
    progress.task(fmt::format("[{}/{}] from {}", src + 1, gpus, matrix.ids[src]));
    std::vector<PairResult>& row = matrix.results.emplace_back();
    for (int dst = 0; dst < gpus; ++dst) {
      progress.step("to " + matrix.ids[dst]);
      try {
        row.push_back(measure_pair(src, dst, settings));
      } catch (const Error& error) {
        throw Error(fmt::format("from {} to {}: {}", matrix.ids[src], matrix.ids[dst], error.what()));
      }
    }
  }
  return matrix;
}

void print_pairs(const Matrix& matrix, const std::string& title,
                 const std::function<std::string(const PairResult&)>& text_of) {
  print_grid(title, matrix.ids, matrix.ids, [&](std::size_t src, std::size_t dst) {
    return Table::Cell{text_of(matrix.results[src][dst])};
  });
}

void print_tables(const Topology& topology, const Matrix& matrix) {
  const std::string size = format_bytes(matrix.results[0][0].one_way.nbytes);
  std::vector<Gpu> visible = topology.gpus();
  std::erase_if(visible, [](const Gpu& gpu) { return !gpu.cuda_index; });
  fmt::print("peerlane {}, in one process, from row to column: {}\n", version(), describe_gpus(visible));
  print_pairs(matrix, "Route",
              [](const PairResult& pair) { return std::string(to_string(pair.one_way.route)); });
  print_pairs(matrix, fmt::format("GB/s one way, in copies of {}", size),
              [](const PairResult& pair) { return format_number(pair.one_way.gb_per_s); });
  print_pairs(matrix, "GB/s both ways at once, added up",
              [](const PairResult& pair) { return format_number(pair.both_ways.gb_per_s); });
  print_pairs(matrix, fmt::format("µs from call to completion, for {}", format_bytes(latency_bytes)),
              [](const PairResult& pair) { return format_number(pair.latency().count() * 1e6); });
  fmt::print("\nThe diagonal is a copy within one GPU. The bytes were verified.\n");
}

void print_json(const Topology& topology, const Matrix& matrix) {
  using Json = nlohmann::ordered_json;
  Json gpus = Json::array();
  Json pairs = Json::object();
  for (std::size_t src = 0; src < matrix.ids.size(); ++src) {
    const auto* gpu = topology.find_gpu(matrix.ids[src]);
    gpus.push_back({{"id", matrix.ids[src]},
                    {"device", to_string(Device::cuda(static_cast<int>(src)))},
                    {"name", gpu != nullptr ? Json(gpu->name) : Json()}});
    for (std::size_t dst = 0; dst < matrix.ids.size(); ++dst) {
      const PairResult& pair = matrix.results[src][dst];
      pairs[matrix.ids[src]][matrix.ids[dst]] = {{"route", to_string(pair.one_way.route)},
                                                 {"gb_per_s", pair.one_way.gb_per_s},
                                                 {"both_ways_gb_per_s", pair.both_ways.gb_per_s},
                                                 {"latency_route", to_string(pair.small.route)},
                                                 {"latency_seconds", pair.latency().count()}};
    }
  }
  const Json report{{"version", format_version},
                    {"peerlane", version()},
                    {"bytes", matrix.results[0][0].one_way.nbytes},
                    {"latency_bytes", latency_bytes},
                    {"gpus", gpus},
                    {"pairs", pairs}};
  fmt::print("{}\n", to_text(report, 2));
}

}  // namespace

void run_matrix(const MatrixSettings& settings) {
  cuda::require_gpu(0);
  const Topology topology = Topology::discover();
  const Matrix matrix = measure_all(topology, settings);
  (settings.json ? print_json : print_tables)(topology, matrix);
  if (settings.save) Topology::discover().save(*settings.save);
}

}  // namespace peerlane::cli
