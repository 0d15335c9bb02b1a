#include "graph/mapping.h"

#include "engine/fit.h"
#include "engine/mapped_weights.h"
#include "engine/tiny_model.h"

namespace skerry::testing {
namespace {

class MappingDevice : public WatchedDevice, public WeightMapper {
 public:
  std::shared_ptr<Buffer> map(const Variable& variable) override {
    mapped.push_back(variable.name);
    return load(variable);
  }

  std::vector<std::string> mapped;
};

TEST(Mapping, ExpertsStayMappedBeforeAnyOtherMatrix) {
  const auto weight = [](const Shape& shape, Use use) { return std::make_shared<Variable>("", Type::F32, shape, use); };
  const Weight table = weight({1000, 1000}, Use::plain), dense = weight({10, 100}, Use::matmul);
  const Weight first = weight({2, 5, 100}, Use::matmul), second = weight({2, 5, 100}, Use::matmul);
  const auto mapped = [&](size_t room) { return weights_to_map({table, first, second, dense}, room); };
  EXPECT_THAT(mapped(13000), ::testing::IsEmpty());
  EXPECT_THAT(mapped(11000), ::testing::ElementsAre(second.get()));
  EXPECT_THAT(mapped(9000), ::testing::UnorderedElementsAre(first.get(), second.get()));
  EXPECT_THAT(mapped(0), ::testing::SizeIs(3));
}

TEST(Mapping, AnEngineMapsOnlyWhenItsWeightsHaveNoRoom) {
  const Request request = seeded_request(random_tokens(9, 1), 5);
  const EngineOptions options{.context = 256};
  const size_t cache_bytes = tiny_engine(options).fit().cache_bytes;
  for (const auto& [free_bytes, matrices] : {std::pair<size_t, int>(size_t{1} << 30, 0), {cache_bytes, 15}}) {
    const auto device = std::make_shared<MappingDevice>();
    device->free_bytes = free_bytes;
    Engine engine(tiny_model(), device, options);
    EXPECT_THAT(device->mapped, ::testing::SizeIs(matrices));
    EXPECT_EQ(run_together(engine, {request})[0].tokens, alone(request));
  }
}

TEST(Mapping, ACacheWithNoRoomIsRefused) {
  const EngineOptions options{.context = 256};
  const auto device = std::make_shared<MappingDevice>();
  device->free_bytes = tiny_engine(options).fit().cache_bytes - 1;
  EXPECT_THAT([&] { Engine(tiny_model(), device, options); }, fails_with("Try a smaller -c"));
}

}  // namespace
}  // namespace skerry::testing
