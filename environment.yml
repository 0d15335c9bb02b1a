# Everything Skerry takes from conda-forge. scripts/setup_env.py installs each
# "# group:" into its own prefix under .env/, so that the libraries that tools
# and test oracles bring along never reach the product's link line.
name: skerry
channels:
  - conda-forge
dependencies:
  # group: tools
  - ccache=4.14
  - cmake=4.4.4
  - ninja=1.13.2
  # group: libs
  - cli11=2.7.2
  - fmt=12.2.0
  - gtest=1.18.0
  - indicators=2.3
  - libedit=3.1
  - libhwy=1.4.0
  - libsndfile=1.2.2
  - libutf8proc=2.11.3
  - nlohmann_json=3.12.0
  - pcre2=10.47
  - soxr=0.1.3
  # group: http
  - cpp-httplib=0.43.2
  # group: mpi
  - openmpi=5.0.11  # for mpirun and the tests; the program loads it only under mpirun
  # group: simulator
  - clang-19=19.1.7  # compiles the Metal kernels for the CPU
  # group: arm
  - gxx_impl_linux-aarch64=14
  - qemu-execve-aarch64=10.2.2
  # group: fuzz
  - clang-19=19.1.7
  - compiler-rt_linux-64=19.1.7  # libFuzzer and the sanitizers
  # group: bindings
  - nanobind=2.12.0
  - python=3.12
  # group: lint
  - clang-19=19.1.7  # the headers that clang-tidy needs
  - clang-format=19.1.7
  - clang-tools=19.1.7
  - mypy=2.3.0
  - ruff=0.16.9
  # group: oracles
  - llama.cpp=9222[build=cpu*]
  - pip
  - pytest=9.1.1
  - python=3.12
  - pytorch-cpu=2.13.0
  - sentencepiece=0.2.1
  - tokenizers=0.23.3
  - transformers=5.17.0
  - pip:
      - gguf==0.19.0  # conda-forge's predates MXFP4 and NVFP4
      - anthropic==2.25.0
      - jsonschema==4.26.0
      - ollama==0.6.5
      - openai==3.77.0
      - playwright==1.66.1
  # group: apple
  - pip:
      - mlx-metal==0.32.5  # Apple's own wheel, for the metal-cpp headers in it
