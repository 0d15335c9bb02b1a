#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>
#include <utility>

#include "skerry/skerry.h"

namespace {

using testing::ElementsAre;
using testing::HasSubstr;

#define OK(call) ASSERT_EQ(call, SKERRY_OK) << skerry_last_error()
#define REFUSED(call, words)     \
  EXPECT_EQ(call, SKERRY_ERROR); \
  EXPECT_THAT(skerry_last_error(), HasSubstr(words))

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    OK(skerry_graph_new(&graph));
    OK(skerry_device_open("cpu", 1, &device));
    OK(skerry_graph_input(graph, "f32", kShape, 2, &x));
  }

  void TearDown() override {
    skerry_graph_free(graph);
    skerry_device_free(device);
    skerry_variable_free(variable);
    skerry_plan_free(plan);
  }

  skerry_status apply(const char* op, const std::vector<skerry_argument>& arguments) {
    return skerry_graph_apply(graph, op, arguments.data(), arguments.size(), &y, 1);
  }

  static constexpr int64_t kShape[] = {2, 2};
  static constexpr float kValues[] = {1, 2, 3, 4};
  skerry_graph* graph = nullptr;
  skerry_device* device = nullptr;
  skerry_variable* variable = nullptr;
  skerry_plan* plan = nullptr;
  const skerry_tensor *x = nullptr, *y = nullptr;
};

TEST_F(CApi, ShowsAnIntermediateResultAndThePlan) {
  OK(apply("scale", {{.tensor = x}, {.name = "factor", .number = 3}}));
  const skerry_tensor* const watched = y;
  OK(apply("sum", {{.tensor = y}}));
  OK(skerry_graph_output(graph, y, &y));
  const skerry_observer keep = [](const skerry_intermediate* result, void* kept) {
    EXPECT_STREQ(result->op, "scale");
    const auto* values = static_cast<const float*>(result->data);
    static_cast<std::vector<float>*>(kept)->assign(values, values + result->bytes / sizeof(float));
  };
  std::vector<float> seen;
  REFUSED(skerry_plan_new_watched(graph, &device, 1, &watched, 1, nullptr, &seen, &plan), "'observer' is NULL");
  OK(skerry_plan_new_watched(graph, &device, 1, &watched, 1, keep, &seen, &plan));
  OK(skerry_plan_write(plan, x, kValues, sizeof kValues));
  OK(skerry_plan_run(plan));
  EXPECT_THAT(seen, ElementsAre(3, 6, 9, 12));
  const char* text = nullptr;
  OK(skerry_plan_describe(plan, &text));
  EXPECT_THAT(text, HasSubstr("sum"));
}

TEST_F(CApi, RunsAGraphAfterItsDeviceAndVariableAreReleased) {
  OK(skerry_variable_new("w", "f32", kShape, 2, "matmul", kValues, sizeof kValues, &variable));
  OK(skerry_variable_place(variable, device));
  OK(skerry_graph_variable(graph, variable, &y));
  OK(apply("matmul", {{.tensor = x}, {.name = "weights", .tensor = y}}));
  OK(apply("add", {{.tensor = y}, {.number = 0.5}}));
  const int64_t flat[] = {-1};
  OK(apply("reshape", {{.tensor = y}, {.list = flat, .list_size = 1}}));
  OK(skerry_graph_output(graph, y, &y));
  OK(skerry_plan_new(graph, &device, 1, &plan));
  skerry_device_free(std::exchange(device, nullptr));
  skerry_variable_free(std::exchange(variable, nullptr));

  float result[4];
  OK(skerry_plan_write(plan, x, kValues, sizeof kValues));
  OK(skerry_plan_run(plan));
  OK(skerry_plan_read(plan, y, result, sizeof result));
  EXPECT_THAT(result, ElementsAre(5.5, 11.5, 11.5, 25.5));
  REFUSED(skerry_plan_read(plan, y, result, 12), "cannot copy 16 bytes into 12");
  REFUSED(skerry_plan_write(plan, y, result, 16), "expected a dense input");

  const char* type = nullptr;
  const int64_t* shape = nullptr;
  size_t rank = 0;
  OK(skerry_tensor_describe(y, &type, &shape, &rank));
  EXPECT_STREQ(type, "f32");
  EXPECT_THAT(std::vector(shape, shape + rank), ElementsAre(4));
}

TEST_F(CApi, BadArgumentsGiveAStatusAndAMessage) {
  REFUSED(apply("frobnicate", {}), "no op named 'frobnicate'");
  REFUSED(apply("rms_norm", {{.tensor = x}}), "epsilon is missing from rms_norm(x: Tensor, epsilon: float)");
  REFUSED(apply("rms_norm", {{.tensor = x}, {.text = "small"}}), "epsilon must be a number, got 'small'");
  REFUSED(apply("slice", {{.tensor = x}, {.number = 0.5}, {}, {}}), "axis must be an integer, got 0.5");
  REFUSED(apply("silu", {{.tensor = x}, {.tensor = x}}), "too many");
  REFUSED(apply("silu", {{.tensor = x}, {.name = "x", .tensor = x}}), "x is given twice");
  REFUSED(apply("silu", {{}}), "x must be a tensor");
  EXPECT_EQ(y, nullptr);
  REFUSED(skerry_graph_input(graph, "f99", kShape, 2, &y), "got 'f99'");
  REFUSED(skerry_graph_input(nullptr, "f32", kShape, 2, &y), "'graph' is NULL");
  REFUSED(skerry_graph_input(graph, "f32", nullptr, 2, &y), "'shape' is NULL");
  REFUSED(skerry_graph_input(graph, "f32", kShape, 2, nullptr), "'tensor' is NULL");
  REFUSED(skerry_variable_new("w", "f32", kShape, 2, "plain", kValues, 12, &variable), "gave 12 bytes");
  REFUSED(skerry_variable_new("w", "f32", kShape, 2, "plain", kValues, 0, &variable), "gave 0 bytes");
  REFUSED(skerry_plan_new(graph, nullptr, 0, &plan), "needs a device");
  REFUSED(skerry_device_capture_next_run(device, "run.gputrace"), "only metal records traces");
  REFUSED(skerry_plan_run(nullptr), "'plan' is NULL");
  skerry_model* model = nullptr;
  REFUSED(skerry_model_load("/no such folder/model.gguf", nullptr, &model), "model.gguf");
  const skerry_load_options diagonal{.split_mode = "diagonal"}, no_shares{.tensor_split_count = 2};
  REFUSED(skerry_model_load("model.gguf", &diagonal, &model), "none, layer or tensor, but is 'diagonal'");
  REFUSED(skerry_model_load("model.gguf", &no_shares, &model), "'tensor_split' is NULL");
}

TEST_F(CApi, EachThreadHasItsOwnMessage) {
  REFUSED(apply("mine", {}), "mine");
  std::thread([] { REFUSED(skerry_plan_run(nullptr), "NULL"); }).join();
  EXPECT_THAT(skerry_last_error(), HasSubstr("mine"));
}

TEST_F(CApi, ListsItsOps) {
  std::vector<std::string> signatures;
  while (const char* signature = skerry_op_signature(signatures.size())) signatures.emplace_back(signature);
  EXPECT_THAT(signatures, testing::Contains("silu(x: Tensor) -> Tensor"));
}

}  // namespace
