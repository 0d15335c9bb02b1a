/* Skerry's C API, for other languages.
 *
 * A function that can fail returns a status, and then leaves its results as they were. Strings are UTF-8. Each handle
 * is released by its own *_free, which takes NULL, in any order. Models are thread-safe. One thread at a time may use
 * any other handle, or a device and its plans. */
#ifndef SKERRY_SKERRY_H
#define SKERRY_SKERRY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  SKERRY_OK,
  SKERRY_ERROR, /* a bad argument, file, shape or request, or a device's failure */
  SKERRY_OUT_OF_MEMORY,
  SKERRY_INTERNAL_ERROR
} skerry_status;

/* The message of this thread's latest failure, valid until its next. */
const char* skerry_last_error(void);
const char* skerry_version(void);

/* Releases a text or a list of tokens that a function gave through a pointer that is not const. */
void skerry_free(void* memory);

/* ---- Tensors ---- */

typedef struct skerry_device skerry_device;
typedef struct skerry_variable skerry_variable;
typedef struct skerry_weights skerry_weights;
typedef struct skerry_graph skerry_graph;
typedef struct skerry_tensor skerry_tensor; /* belongs to its graph, and is released with it */
typedef struct skerry_plan skerry_plan;

/* The name is auto, cpu, cuda, cuda:N, metal or reference. 0 threads means one for each core. */
skerry_status skerry_device_open(const char* name, int threads, skerry_device** device);
/* Records the device's next run in a .gputrace at this path. It is an error on any device but metal. */
skerry_status skerry_device_capture_next_run(skerry_device* device, const char* path);
void skerry_device_free(skerry_device* device);

/* Types go by name: "f32", "i32", "f16", "q4_k". Shapes are outermost first. The use is "plain", "matmul", "cache"
 * or "state". The data is copied; NULL stands for zeros. */
skerry_status skerry_variable_new(const char* name, const char* type, const int64_t* shape, size_t rank,
                                  const char* use, const void* data, size_t bytes, skerry_variable** variable);
/* Loads it now, so that the ops that read it run on this device. */
skerry_status skerry_variable_place(skerry_variable* variable, skerry_device* device);
void skerry_variable_free(skerry_variable* variable);

/* The tensors of a GGUF file, or of a folder of safetensors. A variable keeps the file's own format. */
skerry_status skerry_weights_open(const char* path, skerry_weights** weights);
skerry_status skerry_weights_variable(const skerry_weights* weights, const char* name, const char* use,
                                      skerry_variable** variable);
void skerry_weights_free(skerry_weights* weights);

skerry_status skerry_graph_new(skerry_graph** graph);
void skerry_graph_free(skerry_graph* graph);
skerry_status skerry_graph_input(skerry_graph* graph, const char* type, const int64_t* shape, size_t rank,
                                 const skerry_tensor** tensor);
skerry_status skerry_graph_variable(skerry_graph* graph, const skerry_variable* variable, const skerry_tensor** tensor);
skerry_status skerry_graph_output(skerry_graph* graph, const skerry_tensor* value, const skerry_tensor** tensor);

/* One of these is set: a tensor, a text, a list of integers, or else the number. */
typedef struct {
  const char* name; /* NULL for one that goes by position */
  const skerry_tensor* tensor;
  const char* text;
  const int64_t* list;
  size_t list_size;
  double number;
} skerry_argument;

/* Adds an op by name. Most have one result, and a scan has two. */
skerry_status skerry_graph_apply(skerry_graph* graph, const char* op, const skerry_argument* arguments,
                                 size_t argument_count, const skerry_tensor** results, size_t result_count);

/* Each op's name and parameters, such as "rms_norm(x: Tensor, epsilon: float) -> Tensor", and NULL past the last. */
const char* skerry_op_signature(size_t index);

/* What these give lasts as long as the graph. */
skerry_status skerry_tensor_describe(const skerry_tensor* tensor, const char** type, const int64_t** shape,
                                     size_t* rank);

/* The first device is the chosen one. The others get the ops that it cannot run, and those of their own variables. */
skerry_status skerry_plan_new(const skerry_graph* graph, skerry_device* const* devices, size_t device_count,
                              skerry_plan** plan);

/* The whole result of the op behind a watched tensor, which may be a view of it. It lasts for the observer's call. */
typedef struct {
  size_t index; /* among the watched tensors */
  const char *op, *type;
  const int64_t* shape;
  size_t rank;
  const void* data;
  size_t bytes;
} skerry_intermediate;

/* Each run of this plan calls the observer, which must not use the plan, with each watched result. */
typedef void (*skerry_observer)(const skerry_intermediate* result, void* context);
skerry_status skerry_plan_new_watched(const skerry_graph* graph, skerry_device* const* devices, size_t device_count,
                                      const skerry_tensor* const* watched, size_t watched_count,
                                      skerry_observer observer, void* context, skerry_plan** plan);
/* Its splits and launches, in a text that lasts until the next call or the plan's end. */
skerry_status skerry_plan_describe(skerry_plan* plan, const char** text);
void skerry_plan_free(skerry_plan* plan);
/* The bytes are dense, and exactly the tensor's. Inputs keep their values between runs. */
skerry_status skerry_plan_write(skerry_plan* plan, const skerry_tensor* input, const void* data, size_t bytes);
skerry_status skerry_plan_run(skerry_plan* plan);
skerry_status skerry_plan_read(skerry_plan* plan, const skerry_tensor* output, void* data, size_t bytes);

/* ---- Models ---- */

typedef struct skerry_model skerry_model;
typedef struct skerry_stream skerry_stream;

/* Zeros give the defaults. */
typedef struct {
  const char* device;
  int threads, context;
  const char* chat_template;               /* Jinja, in place of the model's */
  const char *cache_type_k, *cache_type_v; /* each "f16", "q8_0" or "q4_0", or both "bf16" */
  const char* draft;                       /* "auto", "ngram", "mtp", "none", or a smaller model */
  int draft_tokens;                        /* in every draft, in place of following acceptance and load */
  int64_t snapshot_bytes; /* for reusing a prefix in a recurrent or windowed model; 1 keeps no snapshot */
  /* How the model is divided among the devices and the CPU. See offloading.md. */
  const char* split_mode;    /* "layer", "tensor" or "none" */
  const float* tensor_split; /* each device's share of the layers */
  size_t tensor_split_count;
  const int *gpu_layers, *cpu_expert_layers; /* -ngl and --n-cpu-moe. NULL leaves them to the fit */
  int64_t gpu_bytes;                         /* the most to take of each GPU */
  const float* bus_speed;                    /* in GB/s. NULL measures it */
} skerry_load_options;

/* A GGUF file, a folder of safetensors, or a hub name. The options may be NULL. */
skerry_status skerry_model_load(const char* name, const skerry_load_options* options, skerry_model** model);
void skerry_model_free(skerry_model* model);

enum { SKERRY_ADD_SPECIAL = 1, SKERRY_PARSE_CONTROL = 2 };

skerry_status skerry_tokenize(const skerry_model* model, const char* text, size_t bytes, int flags, int32_t** tokens,
                              size_t* count);
/* The tokens' bytes and a closing zero, which is not counted. They may end within a character. */
skerry_status skerry_detokenize(const skerry_model* model, const int32_t* tokens, size_t count, char** text,
                                size_t* bytes);

enum { SKERRY_TRUNCATE = 1, SKERRY_NO_NORMALIZE = 2 };

/* A row of `size` values for each text, for skerry_free. */
skerry_status skerry_embed(const skerry_model* model, const char* const* texts, size_t count, int flags,
                           float** embeddings, size_t* size);
/* Writes a reranker's logit for each document into `scores`. */
skerry_status skerry_rerank(const skerry_model* model, const char* query, const char* const* documents, size_t count,
                            int flags, float* scores);

/* A negative value leaves a setting to the model's file, or to the default. */
typedef struct {
  int max_tokens, top_k;
  float temperature, top_p, min_p, repeat_penalty;
  int64_t seed;
  int ignore_eos;
  const char* const* stop;
  size_t stop_count;
  const char *json_schema, *grammar; /* the answer obeys the one that is not NULL. The grammar is GBNF */
} skerry_generate_options;

skerry_generate_options skerry_default_generate_options(void);

/* Continues some tokens, or answers a JSON array of messages. The tools, the template's variables and the options may
 * be NULL. */
skerry_status skerry_stream_tokens(const skerry_model* model, const int32_t* tokens, size_t count,
                                   const skerry_generate_options* options, skerry_stream** stream);
skerry_status skerry_stream_chat(const skerry_model* model, const char* messages_json, const char* tools_json,
                                 const char* variables_json, const skerry_generate_options* options,
                                 skerry_stream** stream);

/* Runs at most one batch, and gives its whole characters, which may be none. The text is NULL at the end, and
 * otherwise lasts until the next call. */
skerry_status skerry_stream_next(skerry_stream* stream, const char** text, size_t* bytes);

/* What it points to lasts until the stream is released. */
typedef struct {
  const char* reason; /* "end_token", "stop_string", "max_tokens" or "context_full" */
  const char* text;
  size_t text_bytes;
  const int32_t* tokens;
  size_t token_count;
  int prompt_tokens, reused_tokens;
  int drafted_tokens, accepted_tokens;
} skerry_generation;

/* Runs the request to its end, and gives the whole answer. */
skerry_status skerry_stream_finish(skerry_stream* stream, skerry_generation* generation);

/* Cancels the request if it is still under way. */
void skerry_stream_free(skerry_stream* stream);

#ifdef __cplusplus
}
#endif

#endif
