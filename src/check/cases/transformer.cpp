// Whole stacks of layers, where a device may run many steps as one and the planner reuses scratch memory.
#include <cmath>

#include "check/cases/cases.h"
#include "check/cases/paging.h"
#include "portable/sampling.h"

namespace skerry::check {
namespace {

constexpr int kLayers = 2, kRuns = 2;
constexpr int64_t kVocabulary = 523;

struct Design {
  const char* name;
  Type type, fine_type;  // the second for values, the down projection and the embeddings
  int64_t width, heads, kv_heads, size, hidden;
  RopePairs mode = RopePairs::adjacent;
  bool bias = false, head_norms = false;
  bool classic = false;   // layer norms, one matrix for q, k and v, no rotation and no gate
  bool sandwich = false;  // norms after each block too, and a gate on attention
};

class Stack {
 public:
  Stack(Scene& scene, const Design& design, const PagedBatch& batch)
      : scene_(scene),
        d_(design),
        batch_(batch),
        table_(rope_table(batch.positions, rope_frequencies(scene, d_.size / 2))) {}

  Tensor norm(const Tensor& x) {
    const Tensor weight = scene_.random_variable({x.shape()[-1]}, 0.5f, 1.5f);
    if (!d_.classic) return rms_norm(x, 1e-5f) * weight;
    return layer_norm(x, 1e-5f) * weight + scene_.random_variable(weight.shape(), -0.2f, 0.2f);
  }

  Tensor layer(Tensor x, const PagedCache& cache) {
    const Tensor before = norm(x);
    const Tensor gate = d_.sandwich ? project(before, d_.type, d_.heads * d_.size, false) : Tensor();
    const Tensor attended = reshape(attend(before, cache), {x.shape()[0], -1});
    x = add(x, project(gate ? glu(gate, attended) : attended, d_.type, d_.width, d_.classic));
    const Tensor normed = norm(x), up = project(normed, d_.type, d_.hidden, d_.classic);
    const Tensor hidden = d_.classic ? gelu_tanh(up) : silu(project(normed, d_.type, d_.hidden, false)) * up;
    return add(x, project(hidden, d_.fine_type, d_.width, d_.classic));
  }

 private:
  Tensor add(const Tensor& x, const Tensor& y) {
    return d_.sandwich ? add_normed(y, scene_.random_variable({d_.width}, 0.5f, 1.5f), x, 1e-5f) : x + y;
  }

  Tensor project(const Tensor& x, Type type, int64_t rows, bool bias) {
    const Tensor y = matmul(x, scene_.random_weights(type, {rows, x.shape()[1]}));
    return bias ? y + scene_.random_variable({rows}, -0.5f, 0.5f) : y;
  }

  Tensor attend(const Tensor& x, const PagedCache& cache) {
    const auto heads = [&](Type type, int64_t count) {
      return reshape(project(x, type, count * d_.size, d_.bias), {-1, count, d_.size});
    };
    const AttentionOptions options{2 / std::sqrt(static_cast<float>(d_.size))};
    if (d_.classic) {
      const Tensor all = heads(d_.type, 3 * d_.heads);
      const auto third = [&](int i) { return slice(all, 1, i * d_.heads, d_.heads); };
      return attention(third(0), third(1), third(2), cache, batch_, options);
    }
    const auto rotated = [&](const Tensor& y) { return rope(d_.head_norms ? norm(y) : y, table_, d_.mode); };
    const Tensor q = rotated(heads(d_.type, d_.heads)), k = rotated(heads(d_.type, d_.kv_heads));
    return attention(q, k, heads(d_.fine_type, d_.kv_heads), cache, batch_, options);
  }

  Scene& scene_;
  const Design& d_;
  PagedBatch batch_;
  Tensor table_;
};

void build(const Design& design, const std::vector<Segment>& segments, Scene& scene) {
  Paging paging(scene, {design.kv_heads, design.size, 16}, segments, kRuns);
  std::vector<Paging::Cache> caches;
  for (int layer = 0; layer < kLayers; ++layer) paging.store_past(caches.emplace_back(paging.add_cache(NAN)));

  const int64_t tokens = paging.tokens();
  const auto random_ids = [&] {
    std::vector<int32_t> ids = scene.random.permutation(kVocabulary);
    ids.resize(tokens);
    return ids;
  };
  const PagedBatch batch = paging.add_batch();
  const Tensor ids = scene.input({tokens}, random_ids());
  const Tensor embeddings = scene.random_weights(design.fine_type, {kVocabulary, design.width});
  Stack stack(scene, design, batch);
  Tensor x = get_rows(embeddings, ids) * 30.0f;
  for (const Paging::Cache& cache : caches) x = stack.layer(x, cache.in(scene.graph()));
  scene.expect(x, "hidden");

  const Tensor last = get_rows(x, scene.input<int32_t>({1}, {static_cast<int32_t>(tokens - 1)}));
  const Tensor logits = matmul(stack.norm(tokens > 8 ? last : x), embeddings);
  scene.expect(logits, "logits");
  const int64_t rows = logits.shape()[0];
  const Tensor options = scene.input({rows, 6}, std::vector(rows, portable::SamplingRow{0, 0, 1, 0, {}}));
  scene.expect(sample(logits, options, scene.input<int32_t>({rows, 0, 3}, {})), "tokens");

  for (int run = 1; run < kRuns; ++run) {
    scene.next_run();
    paging.advance(batch);
    scene.set(ids, random_ids());
  }
}

}  // namespace

void add_transformer_cases(Cases& cases) {
  constexpr RopePairs kHalves = RopePairs::split_halves;
  const Design designs[] = {
      {"plain", Type::Q4_K, Type::Q6_K, 512, 8, 2, 64, 768},
      {"head-norms", Type::Q5_K, Type::Q8_0, 256, 4, 1, 128, 512, kHalves, false, true},
      {"biased", Type::Q4_0, Type::Q5_0, 192, 3, 1, 64, 608, kHalves, true},
      {"floats", Type::F16, Type::F16, 320, 4, 2, 80, 400},
      {"classic", Type::Q8_0, Type::F32, 192, 3, 3, 64, 768, kHalves, true, false, true},
      {"sandwich", Type::Q4_0, Type::Q8_0, 1856, 2, 1, 64, 96, kHalves, false, true, false, true},
  };
  const std::vector<Segment> batches[] = {{{0, 1}},
                                          {{333, 1}},
                                          {{30, 3}},
                                          {{30, 11}, {400, 1}},
                                          {{70, 1}, {5, 4}, {0, 1}, {200, 1}, {Segment::kPadding, 1}},
                                          {{9, 39}, {50, 1}}};
  for (const Design& design : designs) {
    for (const std::vector<Segment>& segments : batches) {
      cases.add("transformer", fmt::format("{} {} {}", design.name, design.type, describe(segments)),
                [=](Scene& scene) { build(design, segments, scene); });
    }
  }
}

}  // namespace skerry::check
