#include "files/safetensors/naming.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <ranges>

#include "files/derived_tensors.h"
#include "files/file_checks.h"
#include "files/safetensors/layout.h"
#include "files/shards.h"

namespace skerry::safetensors {
namespace {

struct Ending {
  std::string_view checkpoint, gguf;
};

// What may follow a module's name. The last is for rules that name a whole tensor.
constexpr Ending kEndings[] = {{".linear.weight", ".weight"},
                               {".weight", ".weight"},
                               {".bias", ".bias"},
                               {".gamma", ".weight"},
                               {".beta", ".bias"},
                               {".input_min", ".input_min"},
                               {".input_max", ".input_max"},
                               {".output_min", ".output_min"},
                               {".output_max", ".output_max"},
                               {"", ""}};

// A model that also has encoders nests its text model, in either order.
std::string_view without_base(const Family& family, std::string_view name) {
  for (const std::string_view prefix : {family.base, std::string_view("language_model."), family.base}) {
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
  }
  return name;
}

struct Match {
  const TensorRule* rule;
  std::vector<int64_t> numbers;  // the layer's, and then the expert's
  std::string name;
};

Match match(const Family& family, std::string_view full_name) {
  std::string pattern;
  std::vector<int64_t> numbers;
  for (const auto range : std::views::split(without_base(family, full_name), '.')) {
    const std::string_view part(range.begin(), range.end());
    uint32_t number = 0;
    const auto [end, fault] = std::from_chars(part.data(), part.data() + part.size(), number);
    const bool is_number = fault == std::errc() && end == part.data() + part.size();
    if (is_number) numbers.push_back(number);
    pattern.append(pattern.empty() ? "" : ".").append(is_number ? "#" : part);
  }
  for (const Ending& ending : kEndings) {
    if (!pattern.ends_with(ending.checkpoint) || std::ranges::count(pattern, '#') != std::ssize(numbers)) continue;
    const std::string_view module = std::string_view(pattern).substr(0, pattern.size() - ending.checkpoint.size());
    const auto rule = std::ranges::find(family.tensors, module, &TensorRule::checkpoint);
    if (rule == family.tensors.end()) continue;
    std::string name = std::string(rule->gguf).append(ending.gguf);
    if (const size_t at = name.find('#'); at != std::string::npos) name.replace(at, 1, std::to_string(numbers[0]));
    return {&*rule, numbers, name};
  }
  fail("tensor {} is no part of a {} model", in_quotes(full_name), family.model_type);
}

FileTensor joined_experts(std::map<int64_t, FileTensor> experts, const std::string& name) {
  std::vector<FileTensor> parts;
  for (auto& [number, part] : experts) {
    require(number == std::ssize(parts), "expert {} of {} is missing", parts.size(), name);
    parts.push_back(std::move(part));
  }
  return stacked(std::move(parts), name);
}

}  // namespace

bool is_used(const Family& family, std::string_view name) {
  const std::string_view inner = without_base(family, name);
  return !name.ends_with(".rotary_emb.inv_freq") && !name.ends_with(".attn.bias") && !name.ends_with(".masked_bias") &&
         std::ranges::none_of(family.unused, [&](std::string_view start) { return inner.starts_with(start); });
}

void add_tensors(const Family& family, std::vector<FileTensor> stored, ModelFile& model) {
  const std::string head_key = std::string(family.architecture) + ".attention.key_length";
  const int64_t head_size = model.metadata.find<int64_t>(head_key).value_or(0);
  constexpr int64_t kNone = -1;
  using Place = std::tuple<int64_t, const TensorRule*, std::string>;
  std::map<Place, std::map<int64_t, FileTensor>> in_order_of_use;  // and then by expert
  for (FileTensor& tensor : stored) {
    const Shard shard = parse_shard(tensor.name);
    Match found = match(family, shard.whole);
    if (shard.index) found.name = shard_name(found.name, *shard.index);
    found.numbers.resize(2, kNone);
    FileTensor translated = rearranged(std::move(tensor), found.rule->layout, head_size);
    translated.name = found.name;
    auto& parts = in_order_of_use[{found.numbers[0], found.rule, found.name}];
    require(parts.emplace(found.numbers[1], std::move(translated)).second, "tensor {} appears twice",
            in_quotes(found.name));
  }
  for (auto& [place, parts] : in_order_of_use) {
    model.tensors.push_back(parts.contains(kNone) ? std::move(parts.at(kNone))
                                                  : joined_experts(std::move(parts), std::get<std::string>(place)));
  }
  require_unique_names(model.tensors);
}

}  // namespace skerry::safetensors
