// Values, views and bundles, without moving anything between contexts.

#include <limits>
#include <stdexcept>

#include "support/link.hpp"
#include "support/reference.hpp"

namespace peerlane::test {
namespace {

using std::invalid_argument;
using std::out_of_range;

TEST(Names, DTypesRoundTrip) {
  for (int number = 0; number <= static_cast<int>(DType::float4_e2m1fn_x2); ++number) {
    const auto dtype = static_cast<DType>(number);
    EXPECT_EQ(parse_dtype(to_string(dtype)), dtype);
  }
  EXPECT_EQ(to_string(DType::boolean), "bool");
  EXPECT_TRUE(throws<invalid_argument>([] { parse_dtype("float17"); }, {"float17", "bfloat16"}));
}

TEST(Names, DTypesHaveTheirSizes) {
  using enum DType;
  const std::map<std::size_t, std::vector<DType>> by_size{
      {1,
       {boolean, uint8, int8, float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e8m0fnu,
        float4_e2m1fn_x2}},
      {2, {uint16, int16, float16, bfloat16}},
      {4, {uint32, int32, float32, complex32}},
      {8, {uint64, int64, float64, complex64}},
      {16, {complex128}}};
  for (const auto& [size, dtypes] : by_size) {
    for (const DType dtype : dtypes) EXPECT_EQ(size_of(dtype), size) << to_string(dtype);
  }
}

TEST(Names, DevicesAndLanesRoundTrip) {
  EXPECT_EQ(parse_device("cpu"), Device::cpu());
  EXPECT_EQ(parse_device("cuda"), Device::cuda(0));
  EXPECT_EQ(parse_device("cuda:12"), Device::cuda(12));
  EXPECT_EQ(to_string(Device::cuda(3)), "cuda:3");
  for (const char* name : {"", "gpu", "cuda:", "cuda:-1", "cuda:1x"}) {
    EXPECT_TRUE(throws<invalid_argument>([&] { parse_device(name); })) << name;
  }
  for (const char* name : {"local", "cuda_ipc", "shm", "tcp"}) EXPECT_EQ(to_string(parse_lane(name)), name);
  EXPECT_TRUE(throws<invalid_argument>([] { parse_lane("pigeon"); }, {"pigeon", "cuda_ipc"}));
}

class Views : public testing::Test {
 protected:
  Site site;
  const Region cube = site.region(tensor_at(64, {4, 5, 6}, DType::float32));
};

TEST_F(Views, DescribeThemselves) {
  EXPECT_EQ(cube.shape(), (Shape{4, 5, 6}));
  EXPECT_EQ(cube.dtype(), DType::float32);
  EXPECT_EQ(cube.device(), Device::cpu());
  EXPECT_EQ(cube.nbytes(), 480U);
  EXPECT_TRUE(cube.writable());
  EXPECT_FALSE(cube.peer());
  EXPECT_EQ(cube.tensor().data, site.arena.pointer(64));
}

TEST_F(Views, SliceLikePython) {
  constexpr auto end = std::numeric_limits<std::int64_t>::max();
  EXPECT_EQ(cube.slice(1, -2, end).shape(), (Shape{4, 2, 6}));
  EXPECT_EQ(cube.slice(-1, -100, 100, 4).shape(), (Shape{4, 5, 2}));
  EXPECT_EQ(cube.slice(0, 3, 1).shape(), (Shape{0, 5, 6}));
  EXPECT_EQ(cube.slice(0, 1, end, end).shape(), (Shape{1, 5, 6}));
  EXPECT_TRUE(throws<invalid_argument>([&] { cube.slice(0, 0, 4, 0); }));
  EXPECT_TRUE(throws<invalid_argument>([&] { cube.slice(0, 3, 0, -1); }));
}

TEST_F(Views, RefuseIndicesOutOfRange) {
  EXPECT_TRUE(throws<out_of_range>([&] { cube.select(1, 5); }, {"5"}));
  EXPECT_TRUE(throws<out_of_range>([&] { cube.select(1, -6); }));
  EXPECT_TRUE(throws<out_of_range>([&] { cube.take(0, {0, 17}); }, {"17"}));
  EXPECT_TRUE(throws<out_of_range>([&] { cube.take(0, {2, -1}); }, {"-1"}));
  EXPECT_TRUE(throws<out_of_range>([&] { cube.take(0, {3, 1}).take(0, {2}); }));
  EXPECT_TRUE(throws<out_of_range>([&] { cube.select(3, 0); }));
  EXPECT_TRUE(throws<out_of_range>([&] { cube.slice(-4, 0, 1); }));
}

TEST_F(Views, RefuseImpossibleShapes) {
  EXPECT_TRUE(throws<invalid_argument>([&] { cube.permute({0, 1}); }));
  EXPECT_TRUE(throws<invalid_argument>([&] { cube.permute({0, 1, 1}); }));
  for (const Shape& shape : {Shape{7, 17}, Shape{7, -1}, Shape{-1, -1}, Shape{-2, -60}, Shape{0, -1},
                             Shape{120 + (1LL << 61), 1 + (1LL << 3)}}) {
    EXPECT_TRUE(throws<invalid_argument>([&] { cube.reshape(shape); })) << testing::PrintToString(shape);
  }
  EXPECT_TRUE(throws<invalid_argument>([&] { cube.view(DType::complex128); }));
  EXPECT_TRUE(throws<invalid_argument>([&] { cube.reshape({-1}).select(0, 0).view(DType::float64); }));
}

TEST_F(Views, RefuseBadPieces) {
  constexpr auto most = std::numeric_limits<std::int64_t>::max();
  EXPECT_TRUE(throws<out_of_range>([&] { cube.pieces(Indices{470}, Indices{11}); }));
  EXPECT_TRUE(throws<out_of_range>([&] { cube.pieces(Indices{-1}, Indices{1}); }));
  EXPECT_TRUE(throws<out_of_range>([&] { cube.pieces(Indices{8}, Indices{most}); }));
  EXPECT_THROW(cube.pieces(Indices{8}, Indices{-1}), std::logic_error);
  EXPECT_TRUE(throws<invalid_argument>([&] { cube.pieces(Indices{0, 8}, Indices{1}); }));
  EXPECT_TRUE(
      throws<invalid_argument>([&] { cube.slice(1, 0, 2).pieces(Indices{0}, Indices{1}); }, {"contiguous"}));
}

TEST_F(Views, ReadNeedsRoomForExactlyTheView) {
  std::vector<std::byte> small(479);
  EXPECT_TRUE(throws<invalid_argument>([&] { cube.read(small); }));
}

TEST_F(Views, KeepTheirOwnCopyOfAnIndexList) {
  const Bytes memory = site.arena.fill(1);
  Indices rows{3, 0, 2};
  const View taken = cube.take(0, rows);
  const Bytes expected = reference_of(tensor_at(64, {4, 5, 6}, DType::float32).take(0, rows)).gather(memory);
  rows = {1, 1, 1};
  EXPECT_TRUE(same_bytes(contents(taken), expected));
}

TEST_F(Views, ListsMustBeUniform) {
  const Tensor tensor = cube.tensor();
  const auto refused = [&](const std::vector<Tensor>& list) {
    return throws<invalid_argument>([&] { site.context.register_memory(list); });
  };
  EXPECT_TRUE(refused({}));
  EXPECT_TRUE(refused({tensor, {.data = tensor.data, .shape = {4, 5}, .dtype = DType::float32}}));
  EXPECT_TRUE(refused({tensor, {.data = tensor.data, .shape = tensor.shape, .dtype = DType::int32}}));

  const Region list = site.context.register_memory(std::vector{tensor, tensor});
  EXPECT_EQ(list.shape(), (Shape{2, 4, 5, 6}));
  EXPECT_TRUE(throws<invalid_argument>([&] { list.tensor(); }));
}

TEST_F(Views, TensorsMustMakeSense) {
  void* const data = site.arena.pointer(0);
  for (const Tensor& tensor : {Tensor{.data = nullptr, .shape = {4}}, Tensor{.data = data, .shape = {-4}},
                               Tensor{.data = data, .shape = {4, 4}, .strides = {4}},
                               Tensor{.data = data, .shape = {1LL << 40, 1LL << 40}}}) {
    EXPECT_TRUE(throws<invalid_argument>([&] { site.context.register_memory(tensor); }));
  }
  EXPECT_EQ(site.context.register_memory(Tensor{.data = nullptr, .shape = {0, 3}}).nbytes(), 0U);
  EXPECT_TRUE(throws<invalid_argument>([&] { site.context.allocate({3, -1}, DType::uint8); }));
}

TEST_F(Views, APointerAndASizeAreBytes) {
  const Bytes memory = site.arena.fill(2);
  const Region region = site.context.register_memory(site.arena.pointer(3), 10);
  EXPECT_EQ(region.shape(), Shape{10});
  EXPECT_EQ(region.dtype(), DType::uint8);
  EXPECT_TRUE(same_bytes(contents(region), std::span(memory).subspan(3, 10)));
}

TEST_F(Views, BundlesKeepOrderAndNames) {
  const Bundle bundle({{"z", cube}, {"a", cube.select(0, 0)}});
  EXPECT_EQ(bundle.entries().front().first, "z");
  EXPECT_EQ(bundle["a"].shape(), (Shape{5, 6}));
  EXPECT_EQ(bundle.nbytes(), 600U);
  EXPECT_TRUE(bundle.contains("z"));
  EXPECT_FALSE(bundle.contains("b"));
  EXPECT_TRUE(throws<out_of_range>([&] { bundle["bias"]; }, {"bias"}));
  EXPECT_TRUE(throws<invalid_argument>([&] { Bundle({{"twice", cube}, {"twice", cube}}); }, {"twice"}));
}

using Allocation = WiredTest;

TEST_P(Allocation, IsZeroedAndShareable) {
  const Device device = GetParam().needs_gpu() ? Device::cuda() : Device::cpu();
  Link link(GetParam());
  const Region region = link.near.context.allocate({3, 1001}, DType::bfloat16, device);
  EXPECT_EQ(region.device(), device);
  EXPECT_EQ(region.tensor().device, device);
  EXPECT_TRUE(same_bytes(contents(region), Bytes(6006)));
  EXPECT_EQ(link.near.context.allocate({0, 7}, DType::int32, device).nbytes(), 0U);

  link.fill(1);
  const Lane lane = link.far.call(
      [](Site& site, const std::string& token) {
        const View far = site.context.open(token, patience);
        const Transfer put = site.context.copy(far, site.view(tensor_at(0, far.shape(), far.dtype())));
        put.wait(patience);
        return put.lane();
      },
      region.share({.writable = true}));
  EXPECT_EQ(lane, GetParam().lane());
  EXPECT_TRUE(same_bytes(contents(region), std::span(link.far_model).first(6006)));
}

INSTANTIATE_WIRED(Host, Allocation, std::vector<Wiring>{{Path::shm}});
INSTANTIATE_WIRED(Gpu, Allocation, std::vector<Wiring>{{Path::cuda_ipc, Memory::gpu, Memory::gpu}});

}  // namespace
}  // namespace peerlane::test
