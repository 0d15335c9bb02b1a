/* Continues a text through the C API: complete MODEL TEXT */
#include <skerry/skerry.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(skerry_status status) {
  if (status == SKERRY_OK) return;
  fprintf(stderr, "%s\n", skerry_last_error());
  exit(1);
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: complete MODEL TEXT\n");
    return 2;
  }
  skerry_model* model;
  check(skerry_model_load(argv[1], NULL, &model));

  int32_t* tokens;
  size_t count;
  check(skerry_tokenize(model, argv[2], strlen(argv[2]), SKERRY_ADD_SPECIAL, &tokens, &count));

  skerry_generate_options options = skerry_default_generate_options();
  options.max_tokens = 16;
  options.temperature = 0;
  skerry_stream* stream;
  check(skerry_stream_tokens(model, tokens, count, &options, &stream));
  for (;;) {
    const char* text;
    size_t bytes;
    check(skerry_stream_next(stream, &text, &bytes));
    if (text == NULL) break;
    fwrite(text, 1, bytes, stdout);
  }
  putchar('\n');

  skerry_stream_free(stream);
  skerry_free(tokens);
  skerry_model_free(model);
  return 0;
}
