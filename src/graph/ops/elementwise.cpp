// The names of the map ops, and casts.
#include "graph/checks.h"
#include "graph/node.h"

namespace skerry {

Tensor operator+(const Tensor& a, const Tensor& b) { return map(portable::Add{}, {a, b}); }
Tensor operator-(const Tensor& a, const Tensor& b) { return map(portable::Subtract{}, {a, b}); }
Tensor operator*(const Tensor& a, const Tensor& b) { return map(portable::Multiply{}, {a, b}); }
Tensor operator/(const Tensor& a, const Tensor& b) { return map(portable::Divide{}, {a, b}); }
Tensor operator+(const Tensor& x, float offset) { return map(portable::Shift{offset}, {x}); }
Tensor operator*(const Tensor& x, float factor) { return map(portable::Scale{factor}, {x}); }
Tensor operator-(const Tensor& x) { return x * -1.0f; }
Tensor maximum(const Tensor& a, const Tensor& b) { return map(portable::Maximum{}, {a, b}); }
Tensor minimum(const Tensor& a, const Tensor& b) { return map(portable::Minimum{}, {a, b}); }
Tensor less(const Tensor& a, const Tensor& b) { return map(portable::Less{}, {a, b}); }
Tensor equal(const Tensor& a, const Tensor& b) { return map(portable::Equal{}, {a, b}); }

Tensor select(const Tensor& condition, const Tensor& if_true, const Tensor& if_false) {
  return map(portable::Select{}, {condition, if_true, if_false});
}

Tensor clamp(const Tensor& x, float low, float high) {
  require(low <= high, "clamp: low must be at most high, got {} and {}", low, high);
  return map(portable::Clamp{low, high}, {x});
}

Tensor abs(const Tensor& x) { return map(portable::Abs{}, {x}); }
Tensor sign(const Tensor& x) { return map(portable::Sign{}, {x}); }
Tensor heaviside(const Tensor& x) { return map(portable::Heaviside{}, {x}); }
Tensor sqrt(const Tensor& x) { return map(portable::Sqrt{}, {x}); }
Tensor exp(const Tensor& x) { return map(portable::Exp{}, {x}); }
Tensor expm1(const Tensor& x) { return map(portable::Expm1{}, {x}); }
Tensor log(const Tensor& x) { return map(portable::Log{}, {x}); }
Tensor sin(const Tensor& x) { return map(portable::Sin{}, {x}); }
Tensor cos(const Tensor& x) { return map(portable::Cos{}, {x}); }
Tensor floor(const Tensor& x) { return map(portable::Floor{}, {x}); }
Tensor ceil(const Tensor& x) { return map(portable::Ceil{}, {x}); }
Tensor round(const Tensor& x) { return map(portable::Round{}, {x}); }
Tensor trunc(const Tensor& x) { return map(portable::Trunc{}, {x}); }
Tensor relu(const Tensor& x) { return map(portable::Relu{}, {x}); }
Tensor elu(const Tensor& x) { return map(portable::Elu{}, {x}); }
Tensor sigmoid(const Tensor& x) { return map(portable::Sigmoid{}, {x}); }
Tensor tanh(const Tensor& x) { return map(portable::Tanh{}, {x}); }
Tensor softplus(const Tensor& x) { return map(portable::Softplus{}, {x}); }
Tensor hard_sigmoid(const Tensor& x) { return map(portable::HardSigmoid{}, {x}); }
Tensor hard_swish(const Tensor& x) { return map(portable::HardSwish{}, {x}); }
Tensor silu(const Tensor& x) { return map(portable::Silu{}, {x}); }
Tensor gelu_tanh(const Tensor& x) { return map(portable::GeluTanh{}, {x}); }
Tensor gelu_erf(const Tensor& x) { return map(portable::GeluErf{}, {x}); }
Tensor gelu_quick(const Tensor& x) { return map(portable::GeluQuick{}, {x}); }
Tensor leaky_relu(const Tensor& x, float slope) { return map(portable::LeakyRelu{slope}, {x}); }
Tensor xielu(const Tensor& x, const portable::Xielu& parameters) { return map(parameters, {x}); }

Tensor glu(const Tensor& gate, const Tensor& up) { return map(portable::Glu{}, {gate, up}); }
Tensor reglu(const Tensor& gate, const Tensor& up) { return map(portable::Reglu{}, {gate, up}); }
Tensor swiglu(const Tensor& gate, const Tensor& up) { return map(portable::Swiglu{}, {gate, up}); }
Tensor geglu_tanh(const Tensor& gate, const Tensor& up) { return map(portable::GegluTanh{}, {gate, up}); }
Tensor geglu_erf(const Tensor& gate, const Tensor& up) { return map(portable::GegluErf{}, {gate, up}); }
Tensor geglu_quick(const Tensor& gate, const Tensor& up) { return map(portable::GegluQuick{}, {gate, up}); }

Tensor swiglu_clamped(const Tensor& gate, const Tensor& up, float alpha, float limit) {
  return map(portable::SwigluClamped{alpha, limit}, {gate, up});
}

Tensor cast(const Tensor& x, Type type) {
  check_values("cast", "x", x, x.type());
  for (const Type side : {x.type(), type}) {
    require(side == Type::F32 || side == Type::F16 || side == Type::BF16 || side == Type::I32,
            "cast: the types must be f32, f16, bf16 or i32, got {}", side);
  }
  if (x.type() == Type::F32 && type == Type::F32) return map(portable::Copy{}, {x});
  return x.graph().add({CastOp{}, {x}, type, x.shape()});
}

Tensor fill(Graph& graph, const Shape& shape, float value) {
  return broadcast(index(graph, portable::Fill{value}), shape);
}

Tensor arange(Graph& graph, int64_t count, float start, float step) {
  return index(graph, portable::Arange{count, start, step});
}

}  // namespace skerry
