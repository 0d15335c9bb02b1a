// What skerry/model.py builds on.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "skerry/language_model.h"
#include "skerry/progress_bar.h"

namespace skerry::python {
namespace {

// Lets Ctrl-C stop long work.
void check_signals(std::string_view, int64_t, int64_t) {
  const WithGil acquire;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

Progress watch_loading() {
  return [bar = progress_bar()](std::string_view label, int64_t done, int64_t total) {
    check_signals(label, done, total);
    bar(label, done, total);
  };
}

// Python handles a signal only between batches, where it has the GIL.
std::optional<std::string> next_text(Stream& stream) {
  for (;;) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    const WithoutGil release;
    if (std::optional<std::string> text = stream.poll(); !text || !text->empty()) return text;
  }
}

void bind_tokenizer(nb::module_& module) {
  nb::class_<Tokenizer>(module, "Tokenizer", "Turns text into a model's tokens and back.")
      .def(
          "__init__",
          [](Tokenizer* self, const std::filesystem::path& model) {
            new (self) Tokenizer(open_tokenizer(model.string(), watch_loading()));
          },
          "model"_a, without_gil(), "Reads no weights.")
      .def(
          "encode",
          [](const Tokenizer& self, std::string_view text, bool add_special, bool parse_control) {
            return self.encode(text, {add_special, parse_control});
          },
          "text"_a, nb::kw_only(), "add_special"_a = false, "parse_control"_a = false, without_gil(),
          "add_special adds BOS and EOS where the model asks. parse_control reads control tokens' spellings.")
      .def(
          "decode",
          [](const Tokenizer& self, const std::vector<Token>& tokens, bool show_control) {
            const std::string bytes = (WithoutGil(), self.decode(tokens, show_control));
            return nb::steal<nb::str>(PyUnicode_DecodeUTF8(bytes.data(), std::ssize(bytes), "replace"));
          },
          "tokens"_a, nb::kw_only(), "show_control"_a = false, "Part of a character gives U+FFFD.")
      .def("__len__", &Tokenizer::size)
      .def_prop_ro("bos", &Tokenizer::bos)
      .def_prop_ro("eos", &Tokenizer::eos);
}

void bind_options(nb::module_& module) {
  nb::class_<SamplingOptions>(module, "SamplingOptions")
      .def_rw("temperature", &SamplingOptions::temperature)
      .def_rw("top_k", &SamplingOptions::top_k)
      .def_rw("top_p", &SamplingOptions::top_p)
      .def_rw("min_p", &SamplingOptions::min_p)
      .def_rw("repeat_penalty", &SamplingOptions::repeat_penalty)
      .def_rw("repeat_last_n", &SamplingOptions::repeat_last_n)
      .def_rw("presence_penalty", &SamplingOptions::presence_penalty)
      .def_rw("frequency_penalty", &SamplingOptions::frequency_penalty)
      .def_rw("seed", &SamplingOptions::seed)
      .def_rw("logit_bias", &SamplingOptions::logit_bias)
      .def_rw("ignore_eos", &SamplingOptions::ignore_eos);
  nb::class_<GenerateOptions>(module, "GenerateOptions")
      .def(nb::init<>())
      .def_rw("max_tokens", &GenerateOptions::max_tokens)
      .def_rw("stop", &GenerateOptions::stop)
      .def_rw("json_schema", &GenerateOptions::json_schema)
      .def_rw("grammar", &GenerateOptions::grammar)
      .def_ro("sampling", &GenerateOptions::sampling);
  nb::class_<SplitOptions>(module, "SplitOptions")
      .def(
          "__init__",
          [](SplitOptions* self, std::string_view mode, const std::vector<float>& shares, std::optional<int> gpu_layers,
             std::optional<int> cpu_expert_layers, int64_t gpu_bytes, std::optional<float> bus_speed) {
            new (self)
                SplitOptions{split_mode_named(mode), shares, gpu_layers, cpu_expert_layers, gpu_bytes, bus_speed};
          },
          "mode"_a, "shares"_a, "gpu_layers"_a.none(), "cpu_expert_layers"_a.none(), "gpu_bytes"_a,
          "bus_speed"_a.none());
  nb::class_<Prompt>(module, "Prompt")
      .def(nb::init<std::vector<Token>>(), "tokens"_a)
      .def_ro("tokens", &Prompt::tokens);
}

void bind_answers(nb::module_& module) {
  nb::class_<Generation>(module, "Generation", "A whole answer.")
      .def_ro("text", &Generation::text)
      .def_ro("tokens", &Generation::tokens, "All that were drawn, an end token included.")
      .def_prop_ro("reason", [](const Generation& self) { return finish_reason_name(self.reason); })
      .def_ro("prompt_tokens", &Generation::prompt_tokens)
      .def_ro("reused_tokens", &Generation::reused_tokens, "Those of the prompt that were found in the cache.")
      .def_ro("drafted_tokens", &Generation::drafted_tokens)
      .def_ro("accepted_tokens", &Generation::accepted_tokens, "Those of the drafted tokens that were right.")
      .def_ro("prompt_seconds", &Generation::prompt_seconds)
      .def_ro("generation_seconds", &Generation::generation_seconds)
      .def("__str__", [](const Generation& self) { return self.text; });

  nb::class_<Stream>(module, "Stream", "The pieces of an answer. Dropping it cancels its request.")
      .def("__iter__", [](nb::handle_t<Stream> self) { return self; })
      .def("__next__",
           [](Stream& self) {
             std::optional<std::string> text = next_text(self);
             if (!text) throw nb::stop_iteration();
             return std::move(*text);
           })
      .def("cancel", &Stream::cancel, "Returns at once, on any thread.")
      .def(
          "finish",
          [](Stream& self) {
            while (next_text(self)) continue;
            return (WithoutGil(), self.finish());
          },
          "Runs the request to its end, and gives the whole answer.");
}

}  // namespace

void bind_models(nb::module_& module) {
  bind_tokenizer(module);
  bind_options(module);
  bind_answers(module);
  using Json = std::string_view;
  nb::class_<LanguageModel>(module, "LanguageModel")
      .def(
          "__init__",
          [](LanguageModel* self, const std::filesystem::path& model, const std::string& device, int threads,
             int context, int cache_tokens, int batch_tokens, int max_sequences, const std::string& cache_type_k,
             const std::string& cache_type_v, std::optional<int64_t> snapshot_bytes, const std::filesystem::path& draft,
             int draft_tokens, const std::optional<std::string>& chat_template, const SplitOptions& split) {
            EngineOptions engine{context,      cache_tokens, batch_tokens,   max_sequences,
                                 cache_type_k, cache_type_v, snapshot_bytes, split};
            engine.draft = draft.string();
            engine.draft_tokens = draft_tokens;
            new (self) LanguageModel(model.string(), {device, threads, engine, chat_template, watch_loading()});
          },
          "model"_a, "device"_a, "threads"_a, "context"_a, "cache_tokens"_a, "batch_tokens"_a, "max_sequences"_a,
          "cache_type_k"_a, "cache_type_v"_a, "snapshot_bytes"_a.none(), "draft"_a, "draft_tokens"_a,
          "chat_template"_a.none(), "split"_a, without_gil())
      .def("tokenizer", &LanguageModel::tokenizer, without_gil())
      .def("context", &LanguageModel::context)
      .def("device", &LanguageModel::device)
      .def("text_prompt", &LanguageModel::text_prompt, without_gil())
      .def(
          "chat_prompt",
          [](const LanguageModel& self, Json messages, Json tools, Json variables, bool add_generation_prompt) {
            return self.chat_prompt(messages, {tools, variables, add_generation_prompt});
          },
          without_gil())
      .def(
          "chat_text",
          [](const LanguageModel& self, Json messages, Json tools, Json variables, bool add_generation_prompt) {
            std::string text;
            const ChatOptions options{tools, variables, add_generation_prompt};
            for (const TextPiece& piece : self.chat_template().render(messages, options)) text += piece.text;
            return text;
          },
          without_gil())
      .def(
          "embed",
          [](const LanguageModel& self, const std::vector<std::string>& texts,
             const std::optional<std::string>& pooling, bool normalize, bool truncate) {
            return self.embed(texts,
                              {pooling ? std::optional(pooling_named(*pooling)) : std::nullopt, normalize, truncate},
                              check_signals);
          },
          "texts"_a, "pooling"_a.none(), "normalize"_a, "truncate"_a, without_gil())
      .def(
          "rerank",
          [](const LanguageModel& self, std::string_view query, const std::vector<std::string>& documents,
             bool truncate) { return self.rerank(query, documents, truncate, check_signals); },
          without_gil())
      .def("stream", &LanguageModel::stream, without_gil());
}

}  // namespace skerry::python
