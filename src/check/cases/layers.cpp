// Products of computed tensors, convolutions and recurrences.
#include <array>
#include <cmath>

#include "check/cases/inputs.h"

namespace skerry::check {
namespace {

void add_product_cases(Cases& cases) {
  const OpCases products{cases, "batched_matmul"};
  using Pair = std::pair<Shape, Shape>;
  for (const Pair& p : {Pair{{1, 1}, {1, 1}},
                        {{7, 17}, {17, 33}},
                        {{2, 3, 5, 16}, {16, 9}},
                        {{2, 1, 13, 5}, {3, 5, 70}},
                        {{1, 257}, {257, 129}},
                        {{193, 3}, {3, 1}},
                        {{3, 0}, {0, 5}}}) {
    products.add(fmt::format("{} by {}", p.first, p.second),
                 [=](Inputs& in) { return batched_matmul(in.values(in.batched(p.first)), in.values(p.second)); });
  }
  for (const Pair& p : {Pair{{200, 70}, {70, 260}}, {{8, 4, 130, 19}, {4, 19, 131}}, {{6, 5000}, {5000, 32}}}) {
    products.add_plain(fmt::format("{} by {}", p.first, p.second),
                       [=](Inputs& in) { return batched_matmul(in.values(p.first), in.values(p.second)); });
  }
  for (const Shape& s : {Shape{2, 40, 37}, {128, 66, 18}}) {
    products.add_plain(fmt::format("{} transposed, by a transpose", s), [=](Inputs& in) {
      return batched_matmul(permute(in.values({s[0], s[2], s[1]}), {0, 2, 1}), permute(in.values(s), {0, 2, 1}));
    });
  }
  OpCases{cases, "outer"}.add("batched",
                              [](Inputs& in) { return outer(in.values({2, 1, in.batch(5)}), in.values({3, 33})); });

  // The diagonal dominates, which keeps the system well conditioned, and the rest of the matrix is never to be read.
  const OpCases solves{cases, "solve_triangular"};
  for (const int64_t n : {1, 7, 33, 129, 256, 257}) {
    solves.add(fmt::format("n={}", n), [=](Inputs& in) {
      std::vector<float> a = in.scene.random.uniform(n * n, -1, 1);
      for (int64_t i = 0; i < n; ++i) {
        a[i * n + i] += 2 * std::sqrt(n);
        std::fill(a.begin() + i * n + i + 1, a.begin() + (i + 1) * n, NAN);
      }
      return solve_triangular(in.given({n, n}, a), in.values({2, n, in.batch(3)}));
    });
  }
}

void add_image_cases(Cases& cases) {
  struct Convolution {
    Shape x, weights;
    Sliding down, across;
    int64_t groups = 1;
  };
  const auto add = [&](std::string_view op, const Convolution& c, auto in_1d, auto in_2d) {
    const auto details = fmt::format("{} by {} stride={} padding={} dilation={} groups={}", c.x, c.weights,
                                     c.across.stride, c.across.padding, c.across.dilation, c.groups);
    OpCases{cases, op}.add(details, [=](Inputs& in) {
      const Tensor x = in.values(in.batched(c.x)), weights = in.values(c.weights);
      return c.x.rank() == 3 ? in_1d(x, weights, c.across, c.groups) : in_2d(x, weights, c.down, c.across, c.groups);
    });
  };
  for (const Convolution& c : {Convolution{{2, 3, 50}, {5, 3, 3}, {}, {2, 1}},
                               {{1, 4, 9}, {6, 2, 4}, {}, {1, 7, 3}, 2},
                               {{2, 5, 300}, {5, 1, 7}, {}, {1, 3}, 5},
                               {{2, 3, 9, 11}, {7, 3, 3, 2}, {1, 1}, {2, 0, 2}},
                               {{2, 6, 4, 5}, {4, 6, 1, 1}},
                               {{1, 3, 28, 28}, {8, 3, 14, 14}, {14}, {14}},
                               {{1, 11, 3, 150}, {11, 1, 2, 3}, {1, 1}, {3, 2, 2}, 11},
                               {{1, 17, 3, 131}, {17, 1, 3, 3}, {1, 1}, {1, 1}, 17},
                               {{2, 4, 7, 9}, {4, 1, 3, 3}, {2, 1}, {1, 2, 2}, 4}}) {
    add("conv", c, conv1d, conv2d);
  }
  for (const Convolution& c : {Convolution{{2, 3, 20}, {3, 5, 8}, {}, {4, 2}},
                               {{1, 4, 9}, {4, 3, 3}, {}, {5, 0, 2}, 2},
                               {{2, 3, 4, 5}, {3, 2, 3, 2}, {2, 1}, {1, 0, 3}}}) {
    add("conv_transpose", c, conv_transpose1d, conv_transpose2d);
  }

  const OpCases pools{cases, "pool"};
  for (const auto& named : {std::pair{Pooling::max, "max"}, {Pooling::average, "average"}}) {
    pools.add(fmt::format("{} in 1D", named.second),
              [=](Inputs& in) { return pool1d(in.values({in.batch(2), 3, 101}), named.first, {2, 2}); });
    for (const int64_t stride : {1, 8, 9}) {
      pools.add(fmt::format("{} of long rows, stride={}", named.second, stride),
                [=](Inputs& in) { return pool1d(in.values({in.batch(9), 1, 400}), named.first, {5, stride, 2}); });
    }
    pools.add(fmt::format("{} in 2D", named.second), [=](Inputs& in) {
      return pool2d(in.values({in.batch(2), 3, 9, 12}, -2, 0.5f), named.first, {3, 2, 1}, {4, 1, 2});
    });
  }
  for (const auto& named : {std::pair{Interpolation::nearest, "nearest"},
                            {Interpolation::bilinear, "bilinear"},
                            {Interpolation::bilinear_corners, "bilinear from corners"}}) {
    for (const Shape& size : {Shape{10, 14}, {13, 100}, {1, 3}}) {
      OpCases{cases, "upscale"}.add(fmt::format("{} to {}", named.second, size), [=](Inputs& in) {
        return upscale(in.values({in.batch(2), 3, 5, 7}), size[0], size[1], named.first);
      });
    }
    OpCases{cases, "upscale"}.add(fmt::format("{} of long rows, shrunk", named.second), [=](Inputs& in) {
      return upscale(in.values({in.batch(1), 2, 9, 2500}), 17, 1001, named.first);
    });
    OpCases{cases, "upscale"}.add(fmt::format("{} of many channels", named.second), [=](Inputs& in) {
      return upscale(in.values({in.batch(1), 19, 3, 40}), 5, 93, named.first);
    });
  }
}

Tensor with_state(Inputs& in, const Scanned& scanned) {
  in.scene.expect(scanned.state, "the state");
  return scanned.out;
}

void add_recurrent_cases(Cases& cases) {
  for (const int64_t tokens : {1, 19}) {
    OpCases{cases, "ssm_conv"}.add(fmt::format("tokens={}", tokens), [=](Inputs& in) {
      return ssm_conv(in.values({2, 3 + in.batch(tokens), 70}), in.values({70, 4}));
    });
  }
  for (const auto& sizes : {std::array<int64_t, 2>{1, 3}, {16, 40}, {32, 1}, {33, 5}, {128, 9}, {129, 2}, {256, 3}}) {
    for (const bool each : {false, true}) {
      const int64_t n = sizes[0], rates = each ? n : 1;
      const auto details =
          fmt::format("n={} tokens={} with a decay for each {}", n, sizes[1], each ? "element" : "head");
      OpCases{cases, "ssm_scan"}.add(details, [=](Inputs& in) {
        const int64_t tokens = in.batch(sizes[1]);
        const Tensor state = in.values({2, 4, 3, n}), x = in.values({2, tokens, 4, 3}),
                     dt = in.values({2, tokens, 4}, 0, 1);
        const Tensor a = in.values({4, rates}, -2, 0), b = in.values({2, tokens, 2, n}), c = in.values(b.shape());
        return with_state(in, ssm_scan(state, x, dt, a, b, c));
      });
      OpCases{cases, "gated_delta_rule"}.add(details, [=](Inputs& in) {
        const int64_t tokens = in.batch(sizes[1]);
        const float reach = 1 / std::sqrt(n);  // keeps keys shorter than 1
        const Tensor state = in.values({2, 4, 3, n}), q = in.values({2, tokens, 2, n}),
                     k = in.values(q.shape(), -reach, reach);
        const Tensor v = in.values({2, tokens, 4, 3}), g = in.values({2, tokens, 4, rates}, -1, 0);
        return with_state(in, gated_delta_rule(state, q, k, v, g, in.values({2, tokens, 4}, 0, 1)));
      });
    }
  }
}

}  // namespace

void add_layer_cases(Cases& cases) {
  for (const auto add : {add_product_cases, add_image_cases, add_recurrent_cases}) add(cases);
}

}  // namespace skerry::check
