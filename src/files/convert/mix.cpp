#include "files/convert/mix.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace skerry {
namespace {

// The names mean what they mean in published files, so that sizes and speeds compare.
constexpr auto kMixes = std::to_array<Mix>({
    {"f32", 0, Type::F32, Type::F32, Type::F32},
    {"f16", 1, Type::F16, Type::F16, Type::F16},
    {"bf16", 32, Type::BF16, Type::BF16, Type::BF16},
    {"q8_0", 7, Type::Q8_0, Type::Q8_0, Type::Q8_0},
    {"q6_k", 18, Type::Q6_K, Type::Q6_K, Type::Q6_K},
    {"q5_k_m", 17, Type::Q5_K, Type::Q6_K, Type::Q6_K},
    {"q4_k_m", 15, Type::Q4_K, Type::Q6_K, Type::Q6_K},
    {"q4_0", 2, Type::Q4_0, Type::Q4_0, Type::Q6_K},
});

bool mentions(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
}

// Norms, biases, routers, convolutions and position tables are small, and engines expect them in F32.
bool is_projection(const FileTensor& tensor) {
  return tensor.shape.rank() > 1 && tensor.name.ends_with(".weight") &&
         !mentions(tensor.name,
                   {"_norm.", "ffn_gate_inp", "conv", "position_embd", "token_types", "patch_embd", "cls."});
}

// The first and the last eighth of the layers, and every third one between them.
bool is_sensitive(std::string_view name, int64_t layers) {
  if (!name.starts_with("blk.") || !mentions(name, {".attn_v.", ".attn_qkv.", ".ffn_down"})) return false;
  int32_t layer = 0;
  std::from_chars(name.data() + 4, name.data() + name.size(), layer);
  const int64_t inner = layer - layers / 8;
  return inner < 0 || layer >= layers * 7 / 8 || inner % 3 == 2;
}

// Rows that a type's block does not divide take a narrower block with at least as many bits.
Type fitted_to_rows(Type type, int64_t columns) {
  if (columns % info(type).block_weights == 0) return type;
  if (columns % info(Type::Q8_0).block_weights != 0) return Type::F16;
  return type == Type::Q4_K ? Type::Q5_0 : type == Type::Q5_K ? Type::Q5_1 : Type::Q8_0;
}

}  // namespace

std::span<const Mix> all_mixes() { return kMixes; }

const Mix& find_mix(std::string_view name) {
  const auto* mix = std::ranges::find(kMixes, name, &Mix::name);
  require(mix != kMixes.end(), "there is no type named {}", name);
  return *mix;
}

std::string_view head_name(const ModelFile& model) {
  return model.find("output.weight") != nullptr ? "output.weight" : "token_embd.weight";
}

std::vector<Type> choose_types(const Mix& mix, const ModelFile& model) {
  const std::string architecture = model.metadata.find<std::string>("general.architecture").value_or("");
  const auto layers = static_cast<int32_t>(model.metadata.find<int64_t>(architecture + ".block_count").value_or(0));
  const std::string_view head = head_name(model);
  std::vector<Type> types;
  for (const FileTensor& tensor : model.tensors) {
    // A model that was trained in MXFP4 gains nothing from another quantised type.
    if (tensor.type == Type::I32 || (tensor.type == Type::MXFP4 && info(mix.usual).block_weights > 1)) {
      types.push_back(tensor.type);
    } else if (!is_projection(tensor)) {
      types.push_back(Type::F32);
    } else {
      const Type wanted = tensor.name == head                 ? mix.head
                          : is_sensitive(tensor.name, layers) ? mix.sensitive
                                                              : mix.usual;
      types.push_back(fitted_to_rows(wanted, tensor.shape[-1]));
    }
  }
  return types;
}

}  // namespace skerry
