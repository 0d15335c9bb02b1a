// Streams a model's answer: chat MODEL QUESTION
#include <skerry/language_model.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: chat MODEL QUESTION\n";
    return 2;
  }
  const skerry::LanguageModel model(argv[1]);
  const skerry::ChatMessage messages[] = {{"user", argv[2]}};
  skerry::Stream stream = model.stream(model.chat_prompt(messages), {.max_tokens = 64, .sampling = {.temperature = 0}});
  while (const std::optional<std::string> text = stream.next()) std::cout << *text << std::flush;
  std::cout << "\n";
} catch (const skerry::Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
